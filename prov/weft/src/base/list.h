/* SPDX-License-Identifier: BSD-2-Clause */
/* A circular doubly linked list whose nodes are embedded in their owners. */
#ifndef WEFT_BASE_LIST_H
#define WEFT_BASE_LIST_H

#include "base/compiler.h"

struct weft_list {
	struct weft_list *next;
	struct weft_list *prev;
};

/* Iterates over a list. The loop body may remove @node, but no other node. */
#define weft_list_each(node, head) \
	for (struct weft_list * (node) = (head)->next, *node##_next = (node)->next; \
	     (node) != (head); (node) = node##_next, node##_next = (node)->next)

#define weft_list_first(head, type, member) weft_container((head)->next, type, member)

static inline void weft_list_init(struct weft_list *head)
{
	head->next = head;
	head->prev = head;
}

/*
 * Returns whether the list is empty. On an initialised or detached node, returns whether the node
 * is on no list.
 */
static inline bool weft_list_empty(const struct weft_list *head)
{
	return head->next == head;
}

static inline void weft_list_append(struct weft_list *head, struct weft_list *node)
{
	struct weft_list *last = head->prev;

	node->next = head;
	node->prev = last;
	last->next = node;
	head->prev = node;
}

/* Unlinks @node, leaving its own pointers stale. */
static inline void weft_list_remove(const struct weft_list *node)
{
	struct weft_list *next = node->next;
	struct weft_list *prev = node->prev;

	prev->next = next;
	next->prev = prev;
}

/* Unlinks @node and reinitialises it, so that detaching it again is safe. */
static inline void weft_list_detach(struct weft_list *node)
{
	weft_list_remove(node);
	weft_list_init(node);
}

static inline void weft_list_move(struct weft_list *head, struct weft_list *node)
{
	weft_list_remove(node);
	weft_list_append(head, node);
}

/*
 * Returns a node for which @matches is true, or NULL. Searches from both ends at once, because a
 * node that is cancelled or looked up is usually near one end.
 */
static inline struct weft_list *weft_list_search(const struct weft_list *head,
						 bool (*matches)(const struct weft_list *,
								 const void *),
						 const void *arg)
{
	for (struct weft_list *front = head->next, *back = head->prev; front != head;
	     front = front->next, back = back->prev) {
		if (matches(front, arg))
			return front;
		if (matches(back, arg))
			return back;
		if (front == back || front->next == back)
			break;
	}
	return NULL;
}

/* Moves every node of @from to the end of @head. */
static inline void weft_list_splice(struct weft_list *head, struct weft_list *from)
{
	if (weft_list_empty(from))
		return;
	from->next->prev = head->prev;
	head->prev->next = from->next;
	from->prev->next = head;
	head->prev = from->prev;
	weft_list_init(from);
}

#endif
