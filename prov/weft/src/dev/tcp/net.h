/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The tcp device's state for one channel, one transport and one poller. Times are in nanoseconds,
 * and a field named *_due is a deadline, or WEFT_NEVER.
 *
 * A socket is in the poller's control_fd during its handshake, where the service thread handles it.
 * Afterwards it is in poll_fd, and only a poll reads it. An idle channel holds no buffer.
 */
#ifndef WEFT_DEV_TCP_NET_H
#define WEFT_DEV_TCP_NET_H

#include "base/buf_cache.h"
#include "dev/coalescer.h"
#include "dev/conn/net_conn.h"
#include "dev/tcp/parser.h"
#include "dev/udp_socket.h"

struct weft_tcp_handshake;
struct weft_tcp_net;

/* Bytes that wait for room in the socket, or for other packets to share a system call. */
struct weft_tcp_queue {
	uint8_t *buf; /* NULL while the queue is empty */
	uint32_t start;
	uint32_t end;
};

struct weft_tcp_tx {
	struct weft_tcp_queue rest; /* the unsent rest of a long frame, which goes first */
	struct weft_tcp_queue frames; /* whole frames, and the starts of long ones */
	uint32_t record_start; /* with a PSK: where the frames that are not encrypted yet start */
	uint32_t records; /* records encrypted so far */
	bool blocked; /* the socket is full, and poll_fd waits for room */
	int error; /* from a send that failed, after which output is dropped; or 0 */
	bool has_tail; /* frames holds the end of a payload, which must not wait to be coalesced */
	/* The queues may start in mid-frame, or hold a frame that no datagram may carry. */
	bool needs_tcp;
	bool owes_tcp_ack; /* spliced pages have come, and no new frame has gone by TCP since */
	bool status_due; /* a spliced body was cut short, and no status frame has followed yet */
	uint8_t *status; /* the page from which status frames are spliced; NULL until needed */

	/* Positions in the stream, in bytes. */
	uint64_t sent; /* the end of what the kernel has taken, for TCP or as datagrams */
	uint64_t packets_end; /* the end of the protocol's last packet; control frames may follow */
	uint64_t completed_end; /* up to here, sends have been reported complete */
	uint64_t pinged_end; /* packets_end when the last PING was sent */

	uint64_t written; /* bytes that the TCP socket has taken, retransmitted batches included */
	uint64_t last_send;
	struct weft_coalescer coalescer;
	struct weft_list dirty_entry; /* in net->dirty, or on no list */
	struct weft_list unacked_entry; /* in ep->unacked, or on no list */
};

struct weft_tcp_rx {
	struct weft_tcp_parser parser;
	struct weft_pkt pkt; /* the packet that peek() has found, if its kind is not 0 */
	uint32_t reads_left; /* reads of the socket allowed until the next poll of the device */
	uint64_t next_read; /* polls before this time leave the socket alone */
	bool expects_short; /* since the last direct read, a read into the buffer has been filled */
	bool paused; /* the last read has set next_read */
	uint8_t unpaused_reads; /* reads that are left before a pause is tried again */
	struct weft_tcp_batch *batch; /* the batch that the parser reads in place, or NULL */
	bool ack_due; /* a batch has come as datagrams since the last send */
	bool by_path; /* the latest input came as datagrams */
};

/* A path has a socket from OFFERED on. */
enum weft_tcp_path_state {
	WEFT_TCP_PATH_CLOSED,
	WEFT_TCP_PATH_WANTED, /* the next poll opens it */
	WEFT_TCP_PATH_OFFERED, /* the peer's id is awaited */
	WEFT_TCP_PATH_PROBING, /* the peer has yet to confirm the probe */
	WEFT_TCP_PATH_OPEN,
	WEFT_TCP_PATH_FAILED, /* the next poll closes it */
};

/* The channel's datagram path; see dgram_path.c. Batches may outlive the socket. */
struct weft_tcp_path {
	enum weft_tcp_path_state state : 8;
	uint8_t backoff; /* the sends before a path is opened are doubled this many times */
	uint16_t stride; /* bytes in a full datagram */
	uint32_t sends; /* short sends in a row without a socket; then all sends until it is OPEN */
	uint32_t arm_count; /* the poller's, at the last of those sends */
	uint32_t acked; /* batches acknowledged since the last retransmission */
	uint32_t send_poll; /* net->polls when the last batch was sent */
	uint64_t acked_end; /* the stream position in the peer's latest ack */
	uint64_t retransmits; /* batches that TCP has carried */
	struct weft_tcp_batches unacked;
	struct weft_tcp_batches received;
	struct weft_tcp_flow tx;
	struct weft_tcp_flow rx;
	struct weft_udp_socket socket; /* its fd is negative if there is none */
	struct weft_list entry; /* in net->paths unless the state is CLOSED */
};

/* State for waking the peer; see wake.c. */
struct weft_tcp_wake {
	struct weft_list entry; /* in net->recent, or on no list */
	uint64_t last_io; /* when the channel last sent or received */
	uint64_t delay; /* silence after which to wake the peer; 0 until it has been worked out */
	enum weft_peer_wait wait; /* what the delay was worked out for */
	uint16_t port; /* of the peer's listener, or 0 */
	bool unwakeable; /* the peer cannot wake us, for want of a listener that it reaches */
};

struct weft_tcp_chan {
	struct weft_net_chan base; /* unused on the passive side until a HELLO has been accepted */
	struct weft_tcp_net *net;
	struct weft_tcp_ep *ep;
	int fd;
	bool watched; /* fd is in the poller's control_fd */
	struct weft_tcp_handshake *handshake; /* NULL once the connection is established */
	struct weft_tcp_tx tx;
	struct weft_tcp_rx rx;
	struct weft_tcp_wake wake;
	struct weft_tcp_path path;
	union weft_sockaddr peer;
};

/* What a transport does not share: its listener, and what its close must wait for. */
struct weft_tcp_ep {
	struct weft_net base;
	struct weft_tcp_net *net; /* NULL until the transport is started */
	struct weft_list unacked; /* channels whose peer's kernel may lack some of their packets */
	struct weft_list unacked_entry; /* in net->unacked, or on no list */

	struct weft_event listen_event;
	bool accepting; /* the listener is in the poller */
	bool options_inherited; /* the backlog has no socket from before the listener's were set */
	uint32_t incoming_count;
	struct weft_list incoming; /* accepted sockets that have sent no HELLO yet, oldest first */
	struct weft_timer accept_timer; /* to drop silent incoming sockets, or to accept again */
	struct weft_transport_stat stat;
};

/* What the transports of one poller share. */
struct weft_tcp_net {
	struct weft_polled polled;
	struct weft_poller *poller;
	uint32_t ep_count;
	int poll_fd; /* epoll set of the established sockets */
	struct weft_event hang_up_event; /* of the established sockets of connected endpoints */
	int pipe[2]; /* for splicing, and empty between calls; negative until needed */

	uint32_t chan_count; /* established channels */
	uint32_t handshake_count; /* sockets in a handshake, on either side */
	uint32_t unwakeable_count; /* established channels whose peers cannot wake us */
	uint32_t blocked_count; /* channels whose sockets are full */
	uint32_t polls;
	uint32_t polls_since_arm;
	bool in_data_fd; /* poll_fd is in the poller's data_fd */
	bool batching; /* the device's flush() is sure to follow */
	bool splice_refused; /* by a seccomp filter, for example; bodies are copied from then on */
	struct weft_tcp_chan *last_active; /* the channel that last had input, or NULL */
	uint64_t poll_time; /* when the device was last polled */
	uint64_t read_time; /* when a poll last looked at the sockets */
	uint64_t epoll_time; /* when a poll last looked at all of them */
	uint64_t last_io; /* when any channel last sent or received */
	uint32_t local_tails; /* the sum of the active rings' read positions, at the last poll */

	struct weft_list dirty; /* channels with frames that the next poll or flush sends */
	struct weft_list unacked; /* transports that may have unacked channels */

	struct weft_list paths; /* channels that have a datagram path, or want one */
	uint32_t path_count; /* datagram sockets */
	bool paths_changed; /* a path is to be opened or closed */
	uint8_t *dgram_buf; /* for a probe, or the datagrams of one read; NULL until needed */

	struct weft_list recent; /* channels that may be waiting for their peers */
	uint64_t wake_check_time; /* when a poll next looks at the recent channels */
	uint64_t slow_wake_time; /* when the next wake-up for WEFT_WAIT_FOR_CALL is allowed */
	uint64_t wake_deadline; /* when to give wake_fd up */
	int wake_fd; /* a connection that wakes a peer; negative if there is none */

	struct weft_timer timer;
	bool in_timer; /* the timer's work is running, after which the timer is set */
	uint64_t timer_refresh; /* from when a poll does the timer's work, to spare the thread */
	uint64_t unattended_at; /* when the timer last had to send frames, or 0 */
	uint64_t wake_due; /* when to look at the recent channels, if nobody polls */
	uint64_t coalesce_due; /* when to send the dirty channels' frames */
	uint64_t retransmit_due; /* when TCP is to take all unacknowledged batches */
	uint64_t ack_check_due; /* when to look for vanished hosts among the unacked channels */

	struct weft_buf_cache rx_bufs;
	struct weft_buf_cache frame_bufs;
	struct weft_buf_cache rest_bufs;
};

static inline struct weft_tcp_chan *weft_tcp_chan(const struct weft_chan *chan)
{
	return weft_container(chan, struct weft_tcp_chan, base.chan);
}

static inline struct weft_tcp_ep *weft_tcp_ep(const struct weft_net *base)
{
	return weft_container(base, struct weft_tcp_ep, base);
}

/* connect.c */

/* Returns a socket that has started to connect, or a negative errno. */
int weft_tcp_start_connect(const struct weft_transport *transport, const struct weft_route *route);
/* Returns the local address of a socket, or its peer's. */
union weft_sockaddr weft_tcp_name(int fd, bool of_peer);
/* Implement is_queued() and has_answer() of struct weft_device. */
bool weft_tcp_is_queued(const struct weft_chan *chan);
bool weft_tcp_has_answer(const struct weft_chan *chan);
/* Implements connect() of struct weft_net_ops. */
int weft_tcp_connect(struct weft_net *base, struct weft_conn *conn, const struct weft_route *route);
/* Closes the socket, and frees the channel, in any state. */
void weft_tcp_chan_free(struct weft_tcp_chan *tcp);

/* listen.c */

/* Starts accepting connections, if the transport has a listening socket. */
int weft_tcp_listen(struct weft_tcp_ep *ep);
/* Stops accepting, and drops the incoming sockets. */
void weft_tcp_unlisten(struct weft_tcp_ep *ep);

/* request.c */

extern const struct weft_request_ops weft_tcp_request_ops;

/* transmit.c. The first six implement struct weft_device. */

uint8_t *weft_tcp_reserve(struct weft_chan *chan, size_t len);
void weft_tcp_commit(struct weft_chan *chan, uint16_t kind, size_t len);
void weft_tcp_notify(struct weft_chan *chan);
void weft_tcp_notify_deferred(struct weft_chan *chan);
ssize_t weft_tcp_put(struct weft_chan *chan, uint16_t kind, const void *hdr, size_t hdr_len,
		     const void *body, size_t len);
ssize_t weft_tcp_put_ref(struct weft_chan *chan, uint16_t kind, const void *hdr, size_t hdr_len,
			 const void *body, size_t len);
/* Sends a control frame, unless the channel has no room for one. */
void weft_tcp_send_control(struct weft_tcp_chan *tcp, enum weft_tcp_frame frame);
/* The same for a message about the datagram path. Returns whether there was room. */
bool weft_tcp_send_path_msg(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t value);
/* Gives TCP as much as it takes of the channel's unacknowledged batches and its output. */
void weft_tcp_send_by_tcp(struct weft_tcp_chan *tcp);
/* The same, before the connection ends. It also acknowledges the peer's last batches. */
void weft_tcp_send_last(struct weft_tcp_chan *tcp);
/* Sends the output of all dirty channels. @unattended is as for weft_coalescer_adapt(). */
void weft_tcp_send_dirty(struct weft_tcp_net *net, bool unattended);
/* Frees the channel's output. */
void weft_tcp_drop_output(struct weft_tcp_chan *tcp);

/* dgram_path.c */

void weft_tcp_path_init(struct weft_tcp_path *path);
void weft_tcp_path_fini(struct weft_tcp_chan *tcp);
/* Has the next poll close the path, if there is one. */
void weft_tcp_path_fail(struct weft_tcp_chan *tcp);
void weft_tcp_path_on_msg(struct weft_tcp_chan *tcp, enum weft_tcp_path_msg type, uint64_t value);
/*
 * Offers the next bytes of the stream to the path. Returns true if it has made a batch of them. If
 * the path is then no longer open, the batch may not have left.
 */
bool weft_tcp_path_send(struct weft_tcp_chan *tcp, const struct iovec frames[2]);
/* Gives TCP the unacknowledged batches. Returns 0 if it took them all, or a negative errno. */
long weft_tcp_path_retransmit(struct weft_tcp_chan *tcp);
/* Reads datagrams until a batch is whole or the socket is empty. Returns whether one is whole. */
bool weft_tcp_path_receive(struct weft_tcp_chan *tcp);
/* For a stream that has ended: reads the datagrams that have come, and closes the socket. */
void weft_tcp_path_end_input(struct weft_tcp_chan *tcp);
/* Opens and closes paths, and retransmits the batches that are due, or all of them. */
void weft_tcp_paths_progress(struct weft_tcp_net *net, bool retransmit_all);

/* The epoll data pointer of a path's socket is one byte into its channel. */
static inline void *weft_tcp_path_tag(struct weft_tcp_chan *tcp)
{
	return (char *)tcp + 1;
}

/* splice.c */

/* The most queued bytes that go through the pipe, to share a packet with the body after them. */
#define WEFT_TCP_HEAD_MAX (2 * WEFT_KIB)
/* The longest end of a payload that is copied into the queue, to share a packet with the next
 * frame. */
#define WEFT_TCP_QUEUED_BODY_MAX (28 * WEFT_KIB)

/* Gets the pipe and the channel's status page. Returns false if the channel cannot splice now. */
bool weft_tcp_splice_prepare(struct weft_tcp_chan *tcp);
/*
 * Returns how much of @body to splice as one frame, into a socket with @space. It leaves at least a
 * byte, and leaves the last piece too if that is no longer than WEFT_TCP_QUEUED_BODY_MAX.
 */
size_t weft_tcp_splice_len(struct iovec body, size_t space);
/*
 * Gives the socket a copy of @head, and then references to @body and to a status frame. Returns how
 * many bytes of the three it took; or a negative errno, if it took none.
 */
long weft_tcp_splice(const struct weft_tcp_chan *tcp, struct iovec head, struct iovec body);
/* Implement revoke_refs() and refs_acked() of struct weft_device. */
void weft_tcp_revoke_refs(struct weft_chan *chan);
bool weft_tcp_refs_acked(const struct weft_chan *chan, uint64_t end);
/* Revokes the channel's references, and frees its status page. */
void weft_tcp_splice_fini(struct weft_tcp_chan *tcp);

/* receive.c. The first three implement struct weft_device. */

bool weft_tcp_peek(struct weft_chan *chan, struct weft_pkt *pkt);
void weft_tcp_consume(struct weft_chan *chan, const struct weft_pkt *pkt);
void weft_tcp_stop_input(struct weft_chan *chan);
/* Has the transport's user poll the channel, whose socket may have input. */
void weft_tcp_mark_readable(struct weft_tcp_chan *tcp);
/* Has the transport's user poll the channel, but allows no more reads of its TCP socket. */
void weft_tcp_mark_pending(struct weft_tcp_chan *tcp);
/* Records that input has come, by TCP or else @by_path. */
void weft_tcp_note_input(struct weft_tcp_chan *tcp, bool by_path);
/* Frees the channel's input. */
void weft_tcp_drop_input(struct weft_tcp_chan *tcp);

/* liveness.c */

/* Makes the kernel end an idle connection whose peer's host has vanished. */
void weft_tcp_set_keepalive(int fd);
/* Sets whether close() resets the connection, which drops unsent bytes and leaves no TIME_WAIT. */
void weft_tcp_reset_on_close(int fd, bool reset);
/* Returns how many of the written bytes the peer's kernel has not acknowledged. */
uint64_t weft_tcp_outstanding(const struct weft_tcp_chan *tcp);
/* Returns the stream position up to which the peer's host has acknowledged our bytes. */
uint64_t weft_tcp_acked(const struct weft_tcp_chan *tcp);
/* Records that the channel has sent packets, so that they are checked for their acks. */
void weft_tcp_track_unacked(struct weft_tcp_chan *tcp, uint64_t now);
/* Ends the unacked channels whose peer's host has vanished, and sets ack_check_due. */
void weft_tcp_check_acks(struct weft_tcp_net *net, uint64_t now);
/* Implements drained() of struct weft_net_ops. */
bool weft_tcp_drained(struct weft_net *base);

/* wake.c */

/*
 * Wakes a peer that this endpoint has waited for too long. It follows the handling of input.
 * Returns when it should be called again, or WEFT_NEVER if no peer is awaited.
 */
uint64_t weft_tcp_wake_silent_peers(struct weft_tcp_net *net, uint64_t now);
/* Sets the timer to wake the awaited peers, for an endpoint that stops polling. */
void weft_tcp_schedule_wakes(struct weft_tcp_net *net);

/* Records that the channel has sent or received at @now. */
static inline void weft_tcp_note_io(struct weft_tcp_chan *tcp, uint64_t now)
{
	tcp->net->last_io = tcp->wake.last_io = now;
	tcp->wake.delay = 0;
	if (tcp->wake.port && weft_list_empty(&tcp->wake.entry))
		weft_list_append(&tcp->net->recent, &tcp->wake.entry);
}

/* progress.c */

/* Returns the state that the transports of @poller share, with one more user; or an error. */
int weft_tcp_net_get(struct weft_poller *poller, struct weft_tcp_net **net);
void weft_tcp_net_put(struct weft_tcp_net *net);
/* Lowers one of the net's deadlines to @when, and makes the timer expire by then. */
void weft_tcp_schedule(struct weft_tcp_net *net, uint64_t *due, uint64_t when);

#endif
