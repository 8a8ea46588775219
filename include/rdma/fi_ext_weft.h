/* SPDX-License-Identifier: BSD-2-Clause */
/* The weft provider's extensions to the libfabric API. See fi_weft(7). */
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
 * The option for an endpoint's partition, for fi_setopt() before fi_enable(), and for fi_getopt().
 * The level is FI_OPT_ENDPOINT, and the value is a PKey in a uint16_t, or 0 for none. See
 * weft_security(7).
 */
#define FI_WEFT_OPT_PARTITION (-0x574600)

/*
 * A job key identifies who may communicate with an endpoint. Its high 32 bits are its class, the
 * "bucket", which is one of FI_WEFT_JOB_*. Its low 32 bits are a user id or a PKey. See
 * weft_security(7).
 */
#define FI_WEFT_JOB_BUCKET(key) ((key) >> 32)
#define FI_WEFT_JOB_NONE 0 /* the job key 0, which by itself matches nothing */
#define FI_WEFT_JOB_ADMIN 1
#define FI_WEFT_JOB_SYSTEM 2
#define FI_WEFT_JOB_USER 3
#define FI_WEFT_JOB_PARTITION 4

/* The access right to flush a region or a window, used like FI_REMOTE_READ and FI_REMOTE_WRITE. */
#define FI_WEFT_REMOTE_FLUSH (1ULL << 60)

/*
 * Remote flush and atomic write, described in weft_persistence(7):
 *
 *	struct fi_weft_ops_rma *ops;
 *	fi_open_ops(&domain->fid, FI_WEFT_RMA_OPS, 0, (void **)&ops, NULL);
 *
 * flush() and atomic_write() generate completions and counter events as writes do. Their @flags may
 * have FI_COMPLETION, FI_FENCE, FI_TRIGGER and FI_MORE.
 */
#define FI_WEFT_RMA_OPS "weft_rma_ops"

enum fi_weft_flush_type {
	FI_WEFT_FLUSH_VISIBLE = 1,
	FI_WEFT_FLUSH_PERSISTENT,
};

/* As the @len of flush(), selects the whole region. @addr is then ignored. */
#define FI_WEFT_WHOLE_REGION SIZE_MAX

struct fi_weft_ops_rma {
	size_t size; /* of this structure, which may grow */

	/*
	 * Makes the endpoint's earlier writes and atomics to the range visible or persistent, as
	 * @type says.
	 */
	ssize_t (*flush)(struct fid_ep *ep, fi_addr_t dest, uint64_t addr, size_t len, uint64_t key,
			 enum fi_weft_flush_type type, uint64_t flags, void *context);

	/*
	 * Stores @value atomically at the 8-byte aligned @addr, once the earlier flushes have
	 * succeeded. With FI_COMMIT_COMPLETE in @flags, the value is flushed as well.
	 */
	ssize_t (*atomic_write)(struct fid_ep *ep, uint64_t value, fi_addr_t dest, uint64_t addr,
				uint64_t key, uint64_t flags, void *context);

	/*
	 * Keeps the failures of earlier operations to @dest from cancelling later ones. It
	 * generates no completion.
	 */
	ssize_t (*resume)(struct fid_ep *ep, fi_addr_t dest);
};

/* Block regions, with T10-DIF integrity and AES-XTS encryption. See weft_blocks(7). */
#define FI_WEFT_DIF_STORED (1U << 0) /* in memory, a DIF tuple follows each block */
#define FI_WEFT_DIF_WIRE \
	(1U << 1) /* in peers' reads and writes, a DIF tuple follows each block \
		   */
#define FI_WEFT_DIF_ESCAPE (1U << 2) /* tags of all ones disable a block's checks */

struct fi_weft_block_attr {
	size_t size;
	uint32_t block_size; /* data bytes in a block: 512 or 4096 */
	/* The number of the first block: its XTS tweak and, in type 1, its reference tag. */
	uint64_t first_block;

	/* DIF type 1 to 3; or 0 for no integrity, and then the next four fields are 0. */
	uint32_t dif_type;
	/* FI_WEFT_DIF_STORED, FI_WEFT_DIF_WIRE or both; optionally FI_WEFT_DIF_ESCAPE. */
	uint32_t dif_flags;
	/* The reference tag of the first block in type 2, and of every block in type 3. */
	uint32_t ref_tag;
	uint16_t app_tag;
	uint16_t app_ignore; /* the bits of app_tag that are not checked */

	const void *xts_key; /* NULL for no encryption */
	size_t xts_key_size; /* 32 or 64 bytes */
};

enum fi_weft_field { FI_WEFT_GUARD = 1, FI_WEFT_APP_TAG, FI_WEFT_REF_TAG };

struct fi_weft_bad_block {
	size_t size; /* of this structure; set by the caller */
	uint64_t block; /* the block's index in the region, from 0 */
	enum fi_weft_field field;
	uint32_t expected;
	uint32_t found;
	uint32_t stored; /* 1 if the block was read from the region; 0 if it came in a write */
};

/*
 * Memory windows and block regions, described in weft_memory(7) and weft_blocks(7):
 *
 *	struct fi_weft_ops_mr *ops;
 *	fi_open_ops(&domain->fid, FI_WEFT_MR_OPS, 0, (void **)&ops, NULL);
 */
#define FI_WEFT_MR_OPS "weft_mr_ops"

struct fi_weft_ops_mr {
	size_t size; /* of this structure, which may grow */

	/*
	 * Opens a memory window: a new, random key to @len bytes at @offset into @mr. @access is a
	 * subset of the remote rights of @mr. @flags is 0. fi_mr_key() or fi_mr_raw_attr() returns
	 * the key, and fi_close() revokes it.
	 */
	int (*window_open)(struct fid_mr *mr, uint64_t offset, size_t len, uint64_t access,
			   uint64_t flags, struct fid_mr **window, void *context);

	/* Registers a block region. Otherwise it is like fi_mr_regattr(). */
	int (*reg_blocks)(struct fid_domain *domain, const struct fi_mr_attr *attr,
			  const struct fi_weft_block_attr *blocks, uint64_t flags,
			  struct fid_mr **mr);

	/*
	 * Describes the first block that has failed a check since the last call. Returns -FI_ENOENT
	 * if none has.
	 */
	int (*bad_block)(struct fid_mr *mr, struct fi_weft_bad_block *bad);

	/*
	 * Read and write a local persistent region or block region, in the format that peers see.
	 * With a NULL @buf, read() only runs the checks, and write() stores zeros.
	 */
	int (*read)(struct fid_mr *mr, uint64_t offset, void *buf, size_t len);
	int (*write)(struct fid_mr *mr, uint64_t offset, const void *buf, size_t len);
};

/*
 * The devices and interfaces that weft would use on this host, and the statistics of a running
 * process. weftctl(1) shows the same.
 *
 *	struct fi_weft_ops_fabric *ops;
 *	fi_open_ops(&fabric->fid, FI_WEFT_FABRIC_OPS, 0, (void **)&ops, NULL);
 *
 * Each structure starts with its size, and may grow at the end. A structure that is passed to a
 * callback is valid until the callback returns. Callbacks run with no lock held. A callback that
 * returns nonzero ends the call, which returns that value.
 */
#define FI_WEFT_FABRIC_OPS "weft_fabric_ops"

#define FI_WEFT_NAME_LEN 16
#define FI_WEFT_ADDR_TEXT_LEN 80

#define FI_WEFT_IFACE_USABLE (1U << 0) /* an endpoint may publish this address */
#define FI_WEFT_IFACE_UP (1U << 1) /* the interface is up and has a carrier */
#define FI_WEFT_IFACE_DEFAULT_ROUTE (1U << 2)

/* One address of an interface. */
struct fi_weft_iface {
	size_t size;
	const char *name;
	const char *address; /* such as "10.0.0.1/24", or "" if the interface has none */
	const char *kind; /* "network", "link-local", "tunnel", "host-only" or "loopback" */
	const char *reason; /* text that explains the address's rank in the list */
	uint64_t flags;
	uint64_t mtu;
	uint64_t speed; /* Mbit/s, or 0 if unknown */
};

#define FI_WEFT_EP_LINK_DOWN (1U << 0)
#define FI_WEFT_EP_ADDR_LOST (1U << 1) /* the host no longer has the endpoint's address */
#define FI_WEFT_EP_GSO (1U << 2)
#define FI_WEFT_EP_GRO (1U << 3)
/* Peers must authenticate with a key, and network traffic is encrypted. */
#define FI_WEFT_EP_KEYED (1U << 4)

struct fi_weft_ep_stat {
	uint64_t size;
	char address[FI_WEFT_ADDR_TEXT_LEN]; /* the endpoint's address, in the format FI_ADDR_STR */
	char iface[FI_WEFT_NAME_LEN]; /* the interface that has the address, or "" */
	uint64_t flags;
	uint64_t mtu;
	uint64_t buffer; /* bytes of socket receive buffer */

	/* Current values. */
	uint64_t transmits; /* transmit operations that have not completed */
	/* Unmatched receives; up to 65536 tagged and 65536 untagged are counted. */
	uint64_t receives;
	uint64_t unexpected_bytes;
	uint64_t completions; /* unread completions in the endpoint's queues */

	/* Totals since the endpoint was opened. */
	uint64_t requests; /* reads, writes and atomics received from peers */
	/* Peers' requests that were answered with a remote access error (NAK). */
	uint64_t refusals_sent;
	uint64_t refusals_received;
	uint64_t calls_refused; /* incoming connections that were refused */
	uint64_t strays; /* datagrams that belonged to no connection */
	uint64_t malformed;
	/*
	 * Connections, in either direction, and accesses that were denied because of their user,
	 * key or partition.
	 */
	uint64_t denied;
	uint64_t forged; /* datagrams that failed authentication */
	/* Encrypted datagrams that were repeats, or too old for the replay window. */
	uint64_t replayed;

	uint64_t job_key;
	/* FI_EP_DGRAM messages, sent or received, dropped for lack of room or of a peer. */
	uint64_t dropped;
};

struct fi_weft_peer_stat {
	uint64_t size;
	char address[FI_WEFT_ADDR_TEXT_LEN];
	char state[FI_WEFT_NAME_LEN]; /* "idle", "connecting", "up", "closed" or "gone" */
	/* The device that carries the connection; "" unless the state is "up". */
	char device[FI_WEFT_NAME_LEN];
	uint64_t fi_addr; /* FI_ADDR_NOTAVAIL until the peer is known to be in the address vector */

	/* Current numbers of operations and messages. */
	uint64_t queued; /* operations to the peer that have not been sent yet */
	uint64_t unfinished; /* operations that have been sent and have not completed */
	uint64_t serving; /* the peer's RMA and atomic operations that are in progress here */
	uint64_t unexpected;

	/* Statistics of the connection. A field that does not apply to the device is 0. */
	uint64_t bytes_sent;
	uint64_t bytes_received;
	uint64_t retransmissions; /* datagrams retransmitted because they were lost */
	uint64_t probes; /* datagrams retransmitted because no acknowledgment came in time */
	uint64_t duplicates;
	uint64_t rtt_ns;
	uint64_t window; /* bytes that may be in flight; in_flight and unsent are in bytes too */
	uint64_t in_flight;
	uint64_t unsent;
	uint64_t datagram_max; /* bytes of UDP payload that the path is known to carry */
	uint64_t keys_used; /* encryption keys used for sending so far; 0 without encryption */
};

#define FI_WEFT_COUNTER_TEXT_LEN 32

/* A counter that the program has published with fi_weft_ops_fabric.publish(). */
struct fi_weft_counter_stat {
	uint64_t size;
	char title[FI_WEFT_COUNTER_TEXT_LEN];
	char name[FI_WEFT_COUNTER_TEXT_LEN];
	uint64_t index; /* its position among the counters that were published together */
	uint64_t value;
};

/*
 * The callbacks of stat(); any may be NULL. Each endpoint is reported just before its peers, and
 * the counters come last.
 */
struct fi_weft_stat_calls {
	size_t size;
	int (*ep)(const struct fi_weft_ep_stat *ep, void *context);
	int (*peer)(const struct fi_weft_peer_stat *peer, void *context);
	int (*counter)(const struct fi_weft_counter_stat *counter, void *context);
};

#define FI_WEFT_ADAPTER_USABLE (1U << 0)
#define FI_WEFT_ADAPTER_ALLOWED (1U << 1) /* FI_WEFT_DEVICES allows the adapter's device */

/*
 * A NIC or an RDMA port that a kernel-bypass device could use. A string that does not apply is "".
 */
struct fi_weft_adapter {
	size_t size;
	const char *device;
	const char *name; /* the name of an interface, or of an RDMA device and its port */
	const char *detail;
	const char *flaw; /* why the adapter is not usable */
	const char *fix; /* how to fix the flaw, or something that makes a usable adapter slow */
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
	uint64_t features; /* the optional libraries in this build: FI_WEFT_HAS_* */

	/*
	 * Returns the name of the allowed device at @index, where 0 is the preferred one; or NULL
	 * past the last.
	 */
	const char *(*device)(struct fid_fabric *fabric, size_t index);

	/*
	 * Calls @each for every address of every interface, best first. An endpoint opened now
	 * would publish the first, if it is usable.
	 */
	int (*interfaces)(struct fid_fabric *fabric,
			  int (*each)(const struct fi_weft_iface *iface, void *context),
			  void *context);

	/*
	 * Reports the enabled endpoints of process @pid, or of the calling process if @pid is 0,
	 * through @calls. Waits up to 5 s for the other process. The errors are:
	 *
	 *	-ESRCH		there is no such process
	 *	-FI_EACCES	the process is another user's, even if the caller is root
	 *	-FI_ENOENT	the process has no enabled endpoint
	 *	-FI_ENETUNREACH	the process is in another network namespace
	 *	-FI_EOPBADSTATE	the process is stopped
	 *	-FI_ETIMEDOUT	the process did not respond
	 *	-ETOOMANYREFS	the user had too many descriptors in flight for the whole wait
	 */
	int (*stat)(struct fid_fabric *fabric, pid_t pid, const struct fi_weft_stat_calls *calls,
		    void *context);

	/*
	 * Calls @each for every adapter, by device and best first. An endpoint opened now would
	 * take the first usable one.
	 */
	int (*adapters)(struct fid_fabric *fabric,
			int (*each)(const struct fi_weft_adapter *adapter, void *context),
			void *context);

	/*
	 * Adds application counters to the process's statistics, until fi_close() of @fid. @names
	 * holds up to 256 names and then a NULL; the names and @title are copied. @values has one
	 * value for each name, and may be read at any time, so store to it atomically.
	 */
	int (*publish)(struct fid_fabric *fabric, const char *title, const char *const *names,
		       const uint64_t *values, struct fid **fid);
};

/*
 * The partitions of this host, described in weft_partitions(7). The rules of FI_WEFT_FABRIC_OPS for
 * structures and callbacks hold here too. No call reveals a key.
 *
 *	struct fi_weft_ops_partition *ops;
 *	fi_open_ops(&fabric->fid, FI_WEFT_PARTITION_OPS, 0, (void **)&ops, NULL);
 */
#define FI_WEFT_PARTITION_OPS "weft_partition_ops"

/* One partition. A string that does not apply is "". */
struct fi_weft_partition {
	size_t size;
	uint16_t pkey;
	int error; /* 0 if the caller may join, or the negative errno that it would get */
	const char *reason; /* explains the error, and how to fix it */
	const char *warning; /* describes a set-up that protects less than it appears to */

	/* The key file's path, owner, group and mode. @mode is 0 if stat() of the file fails. */
	const char *path;
	uid_t owner;
	gid_t group;
	mode_t mode;
	const char *label; /* the key file's SELinux context */

	const char *pkey_label; /* the PKey's SELinux context, from the policy's ibpkeycon */
};

typedef int fi_weft_partition_fn(const struct fi_weft_partition *partition, void *context);

struct fi_weft_partition_attr {
	size_t size;
	uid_t owner; /* the key file's owner, or -1 for the caller */
	gid_t group; /* the group whose members may join, or -1 for the owner alone */
	const char *label; /* the key file's SELinux context; NULL for the PKey's, if it has one */
};

struct fi_weft_ops_partition {
	size_t size;

	/* Return the effective values of FI_WEFT_PARTITION_DIR and FI_WEFT_PARTITION. */
	const char *(*directory)(struct fid_fabric *fabric);
	uint16_t (*default_pkey)(struct fid_fabric *fabric);

	/*
	 * Calls @each for every partition that has a key file, usable or not, in ascending order of
	 * PKey.
	 */
	int (*list)(struct fid_fabric *fabric, fi_weft_partition_fn *each, void *context);
	/* Calls @each for the partition @pkey, even if it has no key file. */
	int (*check)(struct fid_fabric *fabric, uint16_t pkey, fi_weft_partition_fn *each,
		     void *context);

	/*
	 * Creates a key file with a new random key, and its directory if needed. Returns -EEXIST if
	 * the file exists. A failure is described in the @size bytes at @why, which may be NULL.
	 */
	int (*create)(struct fid_fabric *fabric, uint16_t pkey,
		      const struct fi_weft_partition_attr *attr, char *why, size_t size);
	/* Removes the key file. Endpoints that have already joined keep the key. */
	int (*remove)(struct fid_fabric *fabric, uint16_t pkey);
};

#endif
