/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_getinfo() and the parameters. */
#include <arpa/inet.h>
#include <rdma/fi_ext_weft.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/node.h"
#include "common/stats.h"
#include "common/system.h"

static struct fi_info *getinfo(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info = NULL;
	const int ret = fi_getinfo(version, NULL, NULL, 0, hints, &info);

	CHECK(!ret || ret == -FI_ENODATA);
	fi_freeinfo(hints);
	return ret ? NULL : info;
}

static struct fi_info *plain_hints(void)
{
	return hints_for(&(struct setup){ 0 });
}

TEST(plain_weft_is_the_only_answer_and_costs_nothing)
{
	struct fi_info *info;
	size_t fds, threads;

	fi_freeinfo(getinfo(fi_version(), plain_hints()));
	fds = count_descriptors();
	threads = count_threads();
	info = getinfo(fi_version(), NULL);
	CHECK(info);
	for (const struct fi_info *entry = info; entry; entry = entry->next)
		CHECK(!strcmp(entry->fabric_attr->prov_name, "weft"));
	EQUAL(info->ep_attr->type, FI_EP_RDM);
	EQUAL(info->addr_format, FI_ADDR_WEFT);
	EQUAL(info->caps, FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_DIRECTED_RECV |
				  FI_MULTI_RECV | FI_SOURCE | FI_LOCAL_COMM | FI_REMOTE_COMM |
				  FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ |
				  FI_REMOTE_WRITE | FI_RMA_EVENT | FI_FENCE | FI_TRIGGER |
				  FI_NAMED_RX_CTX | FI_RMA_PMEM);
	EQUAL(info->mode, 0);
	EQUAL(info->domain_attr->mr_mode, 0);
	EQUAL(info->domain_attr->av_type, FI_AV_UNSPEC);
	EQUAL(info->domain_attr->cq_data_size, 8);
	CHECK(info->ep_attr->mem_tag_format >> 63);
	CHECK(info->ep_attr->max_msg_size > UINT32_MAX);
	EQUAL(count_descriptors(), fds);
	EQUAL(count_threads(), threads);
	fi_freeinfo(info);
}

#define REFUSED(field, value) \
	do { \
		struct fi_info *hints = plain_hints(); \
		hints->field = (value); \
		test_check(!getinfo(fi_version(), hints), #field " = " #value " is refused", \
			   __FILE__, __LINE__); \
	} while (0)

TEST(hints_that_cannot_be_met_are_refused)
{
	REFUSED(caps, FI_TAGGED | FI_COLLECTIVE);
	REFUSED(caps, FI_MSG | FI_HMEM);
	REFUSED(caps, FI_MSG | FI_SOURCE_ERR);
	REFUSED(caps, FI_MSG | 1ULL << 48);
	REFUSED(tx_attr->caps, FI_RMA);
	REFUSED(addr_format, FI_SOCKADDR_IB);
	REFUSED(ep_attr->type, (enum fi_ep_type)99);
	REFUSED(ep_attr->protocol, FI_PROTO_UDP);
	REFUSED(ep_attr->max_msg_size, SIZE_MAX);
	REFUSED(ep_attr->tx_ctx_cnt, 65);
	REFUSED(ep_attr->rx_ctx_cnt, 65);
	REFUSED(domain_attr->max_err_data, 257);
	REFUSED(tx_attr->inject_size, 4097);
	REFUSED(tx_attr->iov_limit, 9);
	REFUSED(tx_attr->rma_iov_limit, 5);
	REFUSED(domain_attr->mr_iov_limit, 65);
	REFUSED(domain_attr->mr_key_size, 9);
	REFUSED(tx_attr->op_flags, FI_PEEK);
	REFUSED(rx_attr->comp_order, FI_ORDER_SAS);
	REFUSED(domain_attr->cq_data_size, 9);
	REFUSED(domain_attr->name, strdup("eth0"));
	REFUSED(fabric_attr->name, strdup("other"));
}

TEST(hints_are_honoured_and_no_mode_is_taken_up)
{
	struct fi_info *hints = plain_hints();
	struct fi_info *info;

	hints->caps = FI_TAGGED | FI_SEND | FI_REMOTE_COMM;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE | FI_COMPLETION;
	hints->tx_attr->inject_size = 16;
	hints->tx_attr->size = 5000;
	hints->ep_attr->mem_tag_format = 0x00ff00ffffffffff;
	hints->domain_attr->threading = FI_THREAD_COMPLETION;
	hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->domain_attr->av_type = FI_AV_MAP;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_PROV_KEY;
	info = getinfo(FI_VERSION(1, 9), hints);
	CHECK(info);
	EQUAL(info->caps, FI_TAGGED | FI_SEND | FI_REMOTE_COMM);
	EQUAL(info->rx_attr->caps, 0);
	EQUAL(info->mode, 0);
	EQUAL(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE | FI_COMPLETION);
	EQUAL(info->tx_attr->inject_size, 4096);
	EQUAL(info->tx_attr->size, 5000);
	EQUAL(info->ep_attr->mem_tag_format, 0x00ff00ffffffffff);
	EQUAL(info->domain_attr->threading, FI_THREAD_COMPLETION);
	EQUAL(info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	EQUAL(info->domain_attr->av_type, FI_AV_MAP);
	EQUAL(info->domain_attr->mr_mode, 0);

	/* MPICH calls fi_getinfo() again, with the whole of the first answer as its hints. */
	info = getinfo(FI_VERSION(1, 9), info);
	CHECK(info);
	fi_freeinfo(info);
}

/* Returns the endpoint types that fi_getinfo() lists, in order, as one decimal digit each. */
static int types_for(uint64_t caps, size_t contexts, size_t msg_max)
{
	struct fi_info *hints = plain_hints();
	struct fi_info *info;
	int digits = 0;

	hints->ep_attr->type = FI_EP_UNSPEC;
	hints->caps = caps;
	hints->ep_attr->rx_ctx_cnt = contexts;
	hints->ep_attr->max_msg_size = msg_max;
	info = getinfo(fi_version(), hints);
	for (const struct fi_info *entry = info; entry; entry = entry->next) {
		EQUAL(entry->caps & caps, caps);
		EQUAL(entry->ep_attr->rx_ctx_cnt, contexts ? contexts : 1);
		digits = 10 * digits + (int)entry->ep_attr->type;
	}
	fi_freeinfo(info);
	return digits;
}

TEST(every_type_that_meets_the_hints_is_listed)
{
	enum { ALL = 100 * FI_EP_RDM + 10 * FI_EP_MSG + FI_EP_DGRAM };

	EQUAL(types_for(0, 0, 0), ALL);
	EQUAL(types_for(FI_TAGGED, FI_SHARED_CONTEXT, 63 * KIB), ALL);
	EQUAL(types_for(FI_MSG, 0, 63 * KIB + 1), 10 * FI_EP_RDM + FI_EP_MSG);
	EQUAL(types_for(FI_ATOMIC, 0, 0), 10 * FI_EP_RDM + FI_EP_MSG);
	EQUAL(types_for(FI_MSG, 64, 0), 10 * FI_EP_RDM + FI_EP_DGRAM);
	EQUAL(types_for(FI_MSG | FI_SOURCE | FI_SOURCE_ERR, 0, 0), 10 * FI_EP_RDM + FI_EP_DGRAM);
	EQUAL(types_for(FI_RMA | FI_NAMED_RX_CTX, 0, 0), FI_EP_RDM);
}

TEST(programs_older_than_1_5_get_a_registration_mode)
{
	struct fi_info *info = getinfo(FI_VERSION(1, 4), plain_hints());

	CHECK(info);
	EQUAL(info->domain_attr->mr_mode, 2);
	fi_freeinfo(info);
}

TEST(node_and_service_name_the_source_or_the_destination)
{
	struct fi_info *hints = hints_for(&(struct setup){ .addr_format = FI_SOCKADDR_IN });
	const struct sockaddr_in *addr;
	struct fi_info *info;

	OK(fi_getinfo(fi_version(), "127.0.0.7", "4711", FI_SOURCE, hints, &info));
	addr = info->src_addr;
	EQUAL(info->src_addrlen, sizeof(*addr));
	EQUAL(ntohl(addr->sin_addr.s_addr), 0x7f000007);
	EQUAL(ntohs(addr->sin_port), 4711);
	CHECK(!info->dest_addr);
	fi_freeinfo(info);

	EQUAL(fi_getinfo(fi_version(), "::1", "1", FI_NUMERICHOST, hints, &info), -FI_ENODATA);
	EQUAL(fi_getinfo(fi_version(), "127.0.0.1", "65536", 0, hints, &info), -FI_ENODATA);
	EQUAL(fi_getinfo(fi_version(), "localhost", "1", FI_NUMERICHOST, hints, &info),
	      -FI_ENODATA);

	hints->addr_format = FI_ADDR_STR;
	OK(fi_getinfo(fi_version(), "fi_sockaddr_in://127.0.0.1:9?qos=3", NULL, 0, hints, &info));
	CHECK(!strcmp(info->dest_addr, "fi_sockaddr_in://127.0.0.1:9"));
	fi_freeinfo(info);
	OK(fi_getinfo(fi_version(), "::1", "80", 0, hints, &info));
	CHECK(!strcmp(info->dest_addr, "fi_sockaddr_in6://[::1]:80"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(every_parameter_is_listed_with_its_default)
{
	struct fi_param *params;
	int count, ours = 0, devices = 0;

	OK(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++) {
		if (strncmp(params[i].name, "FI_WEFT_", strlen("FI_WEFT_")) != 0)
			continue;
		CHECK(strstr(params[i].help_string, "default: "));
		devices += !strcmp(params[i].name, "FI_WEFT_DEVICES");
		ours++;
	}
	fi_freeparams(params);
	EQUAL(devices, 1);
#ifdef HAVE_VERBS
	EQUAL(ours, 31);
#else
	EQUAL(ours, 30);
#endif
}

TEST(a_bad_parameter_is_named_with_what_it_accepts)
{
	const char *log;

	without_default_key();
	setenv("FI_WEFT_DEVICES", "shm,pigeon", 1);
	setenv("FI_WEFT_EAGER_MAX", "12x", 1);
	setenv("FI_WEFT_SHM_CMA", "2", 1);
	setenv("FI_WEFT_SPIN_US", "%n\n\033[2J", 1);
	start_capture();
	CHECK(!getinfo(fi_version(), NULL));
	log = stop_capture();
	CHECK(strstr(
		log,
		"FI_WEFT_DEVICES=\"shm,pigeon\" is not valid: it accepts a comma-separated list from: shm"));
	CHECK(strstr(
		log,
		"FI_WEFT_EAGER_MAX=\"12x\" is not valid: it accepts a whole number from 64 to"));
	CHECK(strstr(log,
		     "FI_WEFT_SHM_CMA=\"2\" is not valid: it accepts 0, off, no or false, and 1,"));
	CHECK(strstr(log, "FI_WEFT_SPIN_US=\"%n??[2J\""));
}

static const char *const secrets[] = { "FI_WEFT_AUTH_KEY", "FI_WEFT_PARTITION", NULL };

TEST_EACH(a_bad_parameter_does_not_send_a_keyed_program_to_another_provider, secrets)
{
	struct fid_fabric *fabric;
	struct fi_info *info;

	setenv(variant, "0x8001", 1);
	setenv("FI_WEFT_SPIN_US", "soon", 1);
	start_capture();
	info = getinfo(fi_version(), NULL);
	CHECK(strstr(stop_capture(), "FI_WEFT_SPIN_US=\"soon\""));
	CHECK(info);
	EQUAL(fi_fabric(info->fabric_attr, &fabric, NULL), -FI_EINVAL);
	fi_freeinfo(info);
}

TEST(parameters_are_read_as_people_type_them)
{
	struct node node;

	setenv("FI_WEFT_DEVICES", " SHM, shm,\r\n", 1);
	setenv("FI_WEFT_EAGER_MAX", " 16k ", 1);
	setenv("FI_WEFT_LINGER_MS", "", 1);
	setenv("FI_WEFT_UNEXPECTED_MAX", "\"1.5 MiB\"\r", 1);
	setenv("FI_WEFT_UDP_BUFFER", "64KB", 1);
	setenv("FI_WEFT_TIMEOUT_MS", "'30s'", 1);
	setenv("FI_WEFT_SPIN_US", "\"\"", 1);
	setenv("FI_WEFT_PORT_RANGE", "20000:30000\r", 1);
	setenv("FI_WEFT_PARTITION", "\"0\"", 1);
	node = node_open(NULL);
	node_close(&node);
}

static const char *const switches[] = { "0", "off", "No",  "FALSE\r", "\"off\"",
					"1", "On",  "yes", " true",   NULL };

SHM_TEST_EACH(a_switch_takes_the_words_of_libfabrics_own, switches)
{
	const bool on = strpbrk(variant, "1yt") || variant_has("On");
	struct node node;

	without_device("shm");
	setenv("FI_WEFT_UDP_OFFLOAD", variant, 1);
	node = node_open(NULL);
	EQUAL(!!(ep_stats_of(&node).flags & FI_WEFT_EP_GSO), on);
	node_close(&node);
}

TEST(a_misspelt_variable_gets_one_warning_with_the_nearest_name)
{
	static const char *const names[][2] = {
		{ "FI_WEFT_EAGER", "FI_WEFT_EAGER_MAX" },
		{ "FI_WEFT_INTERFACE", "FI_WEFT_IFACE" },
		{ "FI_WEFT_AUTHKEY", "FI_WEFT_AUTH_KEY" },
		{ "FI_WEFT_TIMEUOT", "FI_WEFT_TIMEOUT_MS" },
		{ "fi_weft_shm_cma", "FI_WEFT_SHM_CMA" },
	};
	const char *log;
	char warning[128];
	size_t warnings = 0;

	unsetenv("FI_LOG_LEVEL");
	for (size_t i = 0; i < COUNT(names); i++)
		setenv(names[i][0], "a secret", 1);
	setenv("FI_WEFT_VERBS_PORT", "", 1);
	setenv("FI_WEFT_UDP_SPLICE", "0", 1);
	setenv("FI_WEFT_UDP_WITNESS", "0", 1);
	setenv("FI_WEFT_PARTITION_DIR", "/", 1);
	start_capture();
	load_provider();
	load_provider();
	log = stop_capture();
	for (size_t i = 0; i < COUNT(names); i++) {
		snprintf(warning, sizeof(warning), "%s, so it does nothing: the nearest is %s\n",
			 names[i][0], names[i][1]);
		CHECK(strstr(log, warning));
	}
	for (const char *at = log; (at = strstr(at, "no variable")); at++)
		warnings++;
	EQUAL(warnings, COUNT(names));
	CHECK(!strstr(log, "a secret"));
}

TEST(hints_that_contradict_each_other_are_refused)
{
	struct fi_info *hints = plain_hints();

	hints->caps = FI_MSG;
	hints->rx_attr->caps = FI_MSG | FI_SOURCE_ERR;
	CHECK(!getinfo(fi_version(), hints));
	hints = plain_hints();
	hints->caps = FI_MSG;
	hints->tx_attr->caps = FI_TAGGED;
	CHECK(!getinfo(fi_version(), hints));
}

TEST(an_open_domain_in_the_hints_must_be_our_own)
{
	struct node node = node_open(NULL);
	struct fid_domain foreign_domain = { .fid.fclass = FI_CLASS_DOMAIN };
	struct fid_fabric foreign_fabric = { .fid.fclass = FI_CLASS_FABRIC };
	struct fi_info *info = plain_hints();

	REFUSED(domain_attr->domain, &foreign_domain);
	REFUSED(fabric_attr->fabric, &foreign_fabric);
	info->domain_attr->domain = node.domain;
	info->fabric_attr->fabric = node.fabric;
	info = getinfo(fi_version(), info);
	CHECK(info && info->domain_attr->domain == node.domain);
	fi_freeinfo(info);
	node_close(&node);
}

TEST(a_prefix_of_no_bytes_is_kept_for_whoever_names_it)
{
	struct fi_info *hints = plain_hints();
	struct fi_info *info;

	hints->mode = FI_CONTEXT | FI_MSG_PREFIX;
	info = getinfo(FI_VERSION(1, 9), hints);
	CHECK(info);
	EQUAL(info->mode, FI_MSG_PREFIX);
	EQUAL(info->tx_attr->mode, FI_MSG_PREFIX);
	EQUAL(info->rx_attr->mode, FI_MSG_PREFIX);
	EQUAL(info->ep_attr->msg_prefix_size, 0);
	fi_freeinfo(info);

	hints = plain_hints();
	hints->mode = UINT64_MAX;
	info = getinfo(FI_VERSION(1, 9), hints);
	CHECK(info);
	EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	fi_freeinfo(info);
}
