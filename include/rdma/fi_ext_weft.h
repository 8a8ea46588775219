/* SPDX-License-Identifier: BSD-2-Clause */
/* What the weft provider offers that libfabric has no name for. See fi_weft(7). */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <rdma/fi_domain.h>
#include <stdint.h>
#include <sys/types.h>

/* The native address format, in fi_info.addr_format. The top bit marks a provider's own value. */
#define FI_ADDR_WEFT 0x80005746U
/* The length of every native address. Its bytes are opaque, and the same on any architecture. */
#define FI_WEFT_ADDR_LEN 40

/* The protocol, in fi_ep_attr.protocol. */
#define FI_PROTO_WEFT 0x80005746U

/*
 * An endpoint's partition, for fi_setopt() before fi_enable(), and for fi_getopt(). The level is
 * FI_OPT_ENDPOINT, and the value a PKey in a uint16_t; 0 is none. See weft_security(7).
 */
#define FI_WEFT_OPT_PARTITION (-0x574600)

/* A job key has its bucket in the high half, and a user id or a PKey in the low. */
#define FI_WEFT_JOB_BUCKET(key) ((key) >> 32)
#define FI_WEFT_JOB_NONE 0 /* the key 0, which by itself matches nothing */
#define FI_WEFT_JOB_ADMIN 1
#define FI_WEFT_JOB_SYSTEM 2
#define FI_WEFT_JOB_USER 3
#define FI_WEFT_JOB_PARTITION 4

/* A right of a region or a window, beside FI_REMOTE_READ and FI_REMOTE_WRITE. */
#define FI_WEFT_REMOTE_FLUSH (1ULL << 60)

/*
 * Transfers for persistence, described in weft_persistence(7):
 *
 *	struct fi_weft_ops_rma *ops;
 *	fi_open_ops(&domain->fid, FI_WEFT_RMA_OPS, 0, (void **)&ops, NULL);
 *
 * flush() and atomic_write() complete, and count, as writes do. Their @flags may have
 * FI_COMPLETION, FI_FENCE, FI_TRIGGER and FI_MORE.
 */
#define FI_WEFT_RMA_OPS "weft_rma_ops"

enum fi_weft_flush_type {
	FI_WEFT_FLUSH_VISIBLE = 1,
	FI_WEFT_FLUSH_PERSISTENT,
};

/* As the length to flush. The address is then ignored. */
#define FI_WEFT_WHOLE_REGION SIZE_MAX

struct fi_weft_ops_rma {
	size_t size; /* of this structure, which may grow */

	/* Covers the endpoint's earlier writes and atomics to that range. */
	ssize_t (*flush)(struct fid_ep *ep, fi_addr_t dest, uint64_t addr, size_t len, uint64_t key,
			 enum fi_weft_flush_type type, uint64_t flags, void *context);

	/*
	 * Stores an aligned word, whole, once the earlier flushes have succeeded. With
	 * FI_COMMIT_COMPLETE in @flags it is flushed as well.
	 */
	ssize_t (*atomic_write)(struct fid_ep *ep, uint64_t value, fi_addr_t dest, uint64_t addr,
				uint64_t key, uint64_t flags, void *context);

	/* Keeps the failures of earlier operations from cancelling later ones. It has no
	 * completion. */
	ssize_t (*resume)(struct fid_ep *ep, fi_addr_t dest);
};

/* A region of blocks, described in weft_blocks(7). */
#define FI_WEFT_DIF_STORED (1U << 0) /* each block has a tuple after it in memory */
#define FI_WEFT_DIF_WIRE (1U << 1) /* and as peers read and write it */
#define FI_WEFT_DIF_ESCAPE (1U << 2) /* tags of all ones turn a block's checks off */

struct fi_weft_block_attr {
	size_t size;
	uint32_t block_size; /* 512 or 4096 */
	uint64_t first_block; /* its number: the first tweak, and in type 1 the first reference tag
			       */

	uint32_t dif_type; /* 1 to 3; or 0 for no integrity, and then the next four are 0 */
	uint32_t dif_flags; /* FI_WEFT_DIF_STORED, FI_WEFT_DIF_WIRE or both; perhaps _ESCAPE */
	uint32_t ref_tag; /* the first in type 2, and all in type 3 */
	uint16_t app_tag;
	uint16_t app_ignore; /* bits of it that are not checked */

	const void *xts_key; /* NULL for no encryption */
	size_t xts_key_size; /* 32 or 64 */
};

enum fi_weft_field { FI_WEFT_GUARD = 1, FI_WEFT_APP_TAG, FI_WEFT_REF_TAG };

struct fi_weft_bad_block {
	size_t size; /* set by the caller */
	uint64_t block; /* counted from the region's first */
	enum fi_weft_field field;
	uint32_t expected;
	uint32_t found;
	uint32_t stored; /* 1 if it was read from the region, and 0 if a writer brought it */
};

/*
 * Calls on regions, described in weft_memory(7) and weft_blocks(7):
 *
 *	struct fi_weft_ops_mr *ops;
 *	fi_open_ops(&domain->fid, FI_WEFT_MR_OPS, 0, (void **)&ops, NULL);
 */
#define FI_WEFT_MR_OPS "weft_mr_ops"

struct fi_weft_ops_mr {
	size_t size; /* of this structure, which may grow */

	/*
	 * Opens a window: a new, random key to @len bytes at @offset into @mr. @access is
	 * some of the remote rights of @mr. @flags is 0.
	 * fi_mr_key() or fi_mr_raw_attr() gives the key, and fi_close() revokes it.
	 */
	int (*window_open)(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access,
			   uint64_t flags, struct fid_mr **window, void *context);

	/* fi_mr_regattr(), for a region of blocks. */
	int (*reg_blocks)(struct fid_domain *domain, const struct fi_mr_attr *attr,
			  const struct fi_weft_block_attr *blocks, uint64_t flags,
			  struct fid_mr **mr);

	/* Gives the first block that has failed a check since the last call; or -FI_ENOENT. */
	int (*bad_block)(struct fid_mr *mr, struct fi_weft_bad_block *bad);

	/*
	 * The owner's way into a persistent region or one of blocks, as peers see it. With a NULL
	 * @buf, read() only checks, and write() stores zeros.
	 */
	int (*read)(struct fid_mr *mr, uint64_t offset, void *buf, size_t len);
	int (*write)(struct fid_mr *mr, uint64_t offset, const void *buf, size_t len);
};

/*
 * What weft would use on this host, and what a process is doing. weftctl(1) shows the same.
 *
 *	struct fi_weft_ops_fabric *ops;
 *	fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL);
 *
 * Each structure starts with its size, and may grow at the end. One that is passed to a callback
 * lasts until that returns. Callbacks run with no lock held, and one that returns anything but 0
 * ends the call with that result.
 */
#define FI_WEFT_FABRIC_OPS "weft_fabric_ops"

#define FI_WEFT_NAME_LEN 16
#define FI_WEFT_ADDR_TEXT_LEN 80

#define FI_WEFT_IFACE_USABLE (1U << 0) /* an endpoint may publish it */
#define FI_WEFT_IFACE_UP (1U << 1) /* and has a carrier */
#define FI_WEFT_IFACE_DEFAULT_ROUTE (1U << 2)

/* One address of an interface. */
struct fi_weft_iface {
	size_t size;
	const char *name;
	const char *address; /* such as "10.0.0.1/24", or "" if the interface has none */
	const char *kind; /* "network", "link-local", "tunnel", "host-only" or "loopback" */
	const char *reason; /* for its place, in words */
	uint64_t flags;
	uint64_t mtu;
	uint64_t speed; /* Mbit/s, or 0 if unknown */
};

#define FI_WEFT_EP_LINK_DOWN (1U << 0)
#define FI_WEFT_EP_ADDR_LOST (1U << 1) /* the host no longer has its address */
#define FI_WEFT_EP_GSO (1U << 2)
#define FI_WEFT_EP_GRO (1U << 3)
#define FI_WEFT_EP_KEYED (1U << 4) /* peers prove a secret, and the network is sealed */

struct fi_weft_ep_stat {
	uint64_t size;
	char address[FI_WEFT_ADDR_TEXT_LEN]; /* as FI_ADDR_STR */
	char iface[FI_WEFT_NAME_LEN]; /* that has the address, or "" */
	uint64_t flags;
	uint64_t mtu;
	uint64_t buffer; /* bytes of socket receive buffer */

	/* Now. */
	uint64_t transmits; /* that have not completed */
	uint64_t
		receives; /* unmatched; up to 65536 tagged ones are counted, and as many untagged */
	uint64_t unexpected_bytes;
	uint64_t completions; /* unread, in its queues */

	/* So far. */
	uint64_t requests; /* reads, writes and atomics from peers */
	uint64_t refusals_sent; /* of those */
	uint64_t refusals_received;
	uint64_t calls_refused; /* connections */
	uint64_t strays; /* datagrams for no connection */
	uint64_t malformed;
	uint64_t denied; /* calls either way, and accesses, for their user, key or partition */
	uint64_t forged; /* datagrams whose seal was broken */
	uint64_t replayed; /* sealed datagrams that had come before, or were too old to tell */

	uint64_t job_key;
	uint64_t dropped; /* so far: datagrams of FI_EP_DGRAM, either way, that found no room or
			     peer */
};

struct fi_weft_peer_stat {
	uint64_t size;
	char address[FI_WEFT_ADDR_TEXT_LEN];
	char state[FI_WEFT_NAME_LEN]; /* "idle", "connecting", "up", "closed" or "gone" */
	char device[FI_WEFT_NAME_LEN]; /* "" unless it is up */
	uint64_t fi_addr; /* FI_ADDR_NOTAVAIL until it is known to be in the address vector */

	/* Operations and messages, now. */
	uint64_t queued; /* that have not left */
	uint64_t unfinished; /* that have left */
	uint64_t serving; /* its own, that we have yet to finish */
	uint64_t unexpected;

	/* Of the connection. A device leaves at 0 what it does not have. */
	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t retransmissions; /* datagrams sent again because they were lost */
	uint64_t probes; /* and because no word of them came */
	uint64_t duplicates;
	uint64_t rtt_ns;
	uint64_t window; /* bytes, as are the rest */
	uint64_t in_flight;
	uint64_t unsent;
	uint64_t datagram_max; /* of UDP payload */
	uint64_t keys_used; /* to seal what was sent; 0 unless it is sealed */
};

#define FI_WEFT_COUNTER_TEXT_LEN 32

/* One that the program has published. */
struct fi_weft_counter_stat {
	uint64_t size;
	char title[FI_WEFT_COUNTER_TEXT_LEN];
	char name[FI_WEFT_COUNTER_TEXT_LEN];
	uint64_t index; /* among those that were published together */
	uint64_t value;
};

/* Any may be NULL. An endpoint comes just before its peers, and counters after all of them. */
struct fi_weft_stat_calls {
	size_t size;
	int (*ep)(const struct fi_weft_ep_stat *ep, void *context);
	int (*peer)(const struct fi_weft_peer_stat *peer, void *context);
	int (*counter)(const struct fi_weft_counter_stat *counter, void *context);
};

#define FI_WEFT_ADAPTER_USABLE (1U << 0)
#define FI_WEFT_ADAPTER_ALLOWED (1U << 1) /* its device is, by FI_WEFT_DEVICES */

/* Something that a kernel-bypass device could use. A text that does not apply is "". */
struct fi_weft_adapter {
	size_t size;
	const char *device;
	const char *name; /* of an interface, or of an RDMA device and its port */
	const char *detail;
	const char *flaw; /* why it is not usable */
	const char *fix; /* for that; or for what would make a usable one slow */
	uint64_t flags;
};

#define FI_WEFT_HAS_LIBNL (1U << 0)
#define FI_WEFT_HAS_HWLOC (1U << 1)
#define FI_WEFT_HAS_OPENSSL (1U << 2)
#define FI_WEFT_HAS_IPSEC_MB (1U << 3)
#define FI_WEFT_HAS_SELINUX (1U << 4)
#define FI_WEFT_HAS_ISAL (1U << 5)

struct fi_weft_ops_fabric {
	size_t size;
	uint64_t features; /* of this build: FI_WEFT_HAS_* */

	/* The name of an allowed device, the best being 0; or NULL past the last. */
	const char *(*device)(struct fid_fabric *fabric, size_t index);

	/* Best first. An endpoint that the caller opened now would publish the first, if usable. */
	int (*interfaces)(struct fid_fabric *fabric,
			  int (*each)(const struct fi_weft_iface *iface, void *context),
			  void *context);

	/*
	 * The enabled endpoints of a process; of the caller's own if @pid is 0. It waits up to 5 s.
	 *
	 *	-ESRCH		there is no such process
	 *	-FI_EACCES	it is another user's, even if the caller is root
	 *	-FI_ENOENT	it has no such endpoint
	 *	-FI_ENETUNREACH	it is in another network namespace
	 *	-FI_EOPBADSTATE	it is stopped
	 *	-FI_ETIMEDOUT	it gave no answer
	 *	-ETOOMANYREFS	its user had too many descriptors in flight all that time
	 */
	int (*stat)(struct fid_fabric *fabric, pid_t pid, const struct fi_weft_stat_calls *calls,
		    void *context);

	/*
	 * By device, and best first: an endpoint that was opened now would take the first usable.
	 */
	int (*adapters)(struct fid_fabric *fabric,
			int (*each)(const struct fi_weft_adapter *adapter, void *context),
			void *context);

	/*
	 * Adds counters of the program's own to its statistics, until fi_close() of @fid. @names
	 * has up to 256, and then a NULL; they and @title are copied. @values has one for each, and
	 * is read at any time, so store to it atomically.
	 */
	int (*publish)(struct fid_fabric *fabric, const char *title, const char *const *names,
		       const uint64_t *values, struct fid **fid);
};

/*
 * The partitions of this host, described in weft_partitions(7). The rules above for structures and
 * callbacks hold here too. No call gives a key.
 *
 *	struct fi_weft_ops_partition *ops;
 *	fi_open_ops(&fabric->fid, FI_WEFT_PARTITION_OPS, 0, (void **)&ops, NULL);
 */
#define FI_WEFT_PARTITION_OPS "weft_partition_ops"

/* A text that does not apply is "". */
struct fi_weft_partition {
	size_t size;
	uint16_t pkey;
	int error; /* 0 if the caller may join, or the negative errno that it would get */
	const char *reason; /* for the error, with the cure */
	const char *warning; /* of a set-up that guards less than it seems to */

	/* Of the key file. @mode is 0 if it cannot be looked at. */
	const char *path;
	uid_t owner;
	gid_t group;
	mode_t mode;
	const char *label; /* SELinux's */

	const char *pkey_label; /* from the policy's ibpkeycon */
};

typedef int fi_weft_partition_fn(const struct fi_weft_partition *partition, void *context);

struct fi_weft_partition_attr {
	size_t size;
	uid_t owner; /* or -1 for the caller */
	gid_t group; /* whose members may join; or -1 for the owner alone */
	const char *label; /* an SELinux context; or NULL for the PKey's, if it has one */
};

struct fi_weft_ops_partition {
	size_t size;

	/* What FI_WEFT_PARTITION_DIR and FI_WEFT_PARTITION come to. */
	const char *(*directory)(struct fid_fabric *fabric);
	uint16_t (*default_pkey)(struct fid_fabric *fabric);

	/* Each one that has a key file, usable or not, in ascending order. */
	int (*list)(struct fid_fabric *fabric, fi_weft_partition_fn *each, void *context);
	/* One, even if it has none. */
	int (*check)(struct fid_fabric *fabric, uint16_t pkey, fi_weft_partition_fn *each,
		     void *context);

	/*
	 * Makes a key file with a new random key, and its directory; -EEXIST if there is one. A
	 * failure is put into words in the @size bytes at @why, which may be NULL.
	 */
	int (*create)(struct fid_fabric *fabric, uint16_t pkey,
		      const struct fi_weft_partition_attr *attr, char *why, size_t size);
	/* Endpoints that have joined keep the key. */
	int (*remove)(struct fid_fabric *fabric, uint16_t pkey);
};

#endif
