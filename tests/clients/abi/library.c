/* Versions, attributes, configuration, memory maps and execution engines. */
#include <unistd.h>

#include "call.h"

/* Legion's Realm refuses a library that is older than its headers. */
CASE(version_is_no_older_than_any_header_of_this_api, 1) {
    unsigned major, minor, patch;
    char text[32];
    ucc_get_version(&major, &minor, &patch);
    EQUAL(UCC_VERSION(major, minor), UCC_VERSION(1, 10));
    CHECK(UCC_VERSION(major, minor) >= UCC_API_VERSION);
    snprintf(text, sizeof text, "%u.%u.%u", major, minor, patch);
    CHECK(!strcmp(text, ucc_get_version_string()));
}

CASE(each_status_has_its_own_text, 1) {
    for (int a = UCC_ERR_IO_ERROR; a <= UCC_OPERATION_INITIALIZED; a++)
        for (int b = UCC_ERR_IO_ERROR; b < a; b++) CHECK(strcmp(ucc_status_string(a), ucc_status_string(b)));
    CHECK(*ucc_status_string(-77));
}

CASE(library_attributes, 1) {
    for (ucc_thread_mode_t mode = UCC_THREAD_SINGLE; mode <= UCC_THREAD_MULTIPLE; mode++) {
        ucc_lib_attr_t attr;
        GARBAGE(attr);
        attr.mask = UCC_LIB_ATTR_FIELD_THREAD_MODE | UCC_LIB_ATTR_FIELD_COLL_TYPES;
        lib = open_lib(mode);
        OK(ucc_lib_get_attr(lib, &attr));
        CHECK(attr.thread_mode >= mode && attr.thread_mode <= UCC_THREAD_MULTIPLE);
        EQUAL(attr.coll_types, 0xffff);
        OK(ucc_finalize(lib));
    }
}

CASE(context_attributes, 2) {
    ucc_context_attr_t attr;
    GARBAGE(attr);
    attr.mask = UCC_CONTEXT_ATTR_FIELD_WORK_BUFFER_SIZE | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR | UCC_CONTEXT_ATTR_FIELD_CTX_ADDR_LEN;
    start();
    OK(ucc_context_get_attr(world.context, &attr));
    CHECK(attr.global_work_buffer_size < 1 << 20); /* OpenSHMEM allocates this much, unchecked. */
    CHECK(attr.ctx_addr && attr.ctx_addr_len > 0 && attr.ctx_addr_len < 1 << 16);
    stop();
}

#define CHECK_PRINTS(print, config, flags, expected)                                 \
    do {                                                                             \
        char *text;                                                                  \
        size_t length;                                                               \
        FILE *out = open_memstream(&text, &length);                                  \
        print(config, out, "A title", flags);                                        \
        fclose(out);                                                                 \
        if (!strstr(text, expected)) FAIL("no %s in: %s", expected, text);           \
        free(text);                                                                  \
    } while (0)

static void check_read(const char *prefix, const char *expected) {
    ucc_lib_config_h config;
    OK(ucc_lib_config_read(prefix, NULL, &config));
    CHECK_PRINTS(ucc_lib_config_print, config, UCC_CONFIG_PRINT_CONFIG, expected);
    ucc_lib_config_release(config);
}

CASE(a_prefixed_variable_beats_a_plain_one, 1) {
    setenv("UCC_CLS", "basic", 1);
    setenv("MINE_UCC_CLS", "hier", 1);
    check_read("MINE", "UCC_CLS=hier\n");
    check_read("OTHER", "UCC_CLS=basic\n");
    check_read(NULL, "UCC_CLS=basic\n");
}

CASE(a_variable_beats_the_file, 1) {
    FILE *file = fopen("settings.conf", "w");
    fputs("# A comment\r\n\r\nUCC_CLS = hier\r\n", file);
    fclose(file);
    setenv("UCC_CONFIG_FILE", "settings.conf", 1);
    setenv("MINE_UCC_CLS", "basic", 1);
    check_read(NULL, "UCC_CLS=hier\n");
    check_read("MINE", "UCC_CLS=basic\n");
    unlink("settings.conf");
}

/* An MPI would go on without the library on that rank alone, and leave the others waiting for it. */
CASE(a_bad_setting_on_one_rank_fails_the_context_on_all, 3) {
    ucc_context_h context;
    ucc_context_config_h config;
    if (rank == 1) setenv("UCC_LOG_LEVEL", "loud", 1);
    lib = open_lib(UCC_THREAD_SINGLE);
    struct oob oob = {.rank = rank, .size = ranks};
    ucc_context_params_t params = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = oob_open(&oob)};
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "3"));
    EQUAL(ucc_context_create(lib, &params, config, &context), UCC_ERR_INVALID_PARAM);
    oob_close(&oob);
    ucc_context_config_release(config);
    OK(ucc_finalize(lib));
}

CASE(library_settings_can_be_modified_and_printed, 1) {
    ucc_lib_config_h config;
    setenv("UCC_CLS", "hier", 1);
    OK(ucc_lib_config_read(NULL, NULL, &config));
    OK(ucc_lib_config_modify(config, "CLS", "basic"));
    CHECK(ucc_lib_config_modify(config, "NO_SUCH_SETTING", "1") < 0);
    CHECK_PRINTS(ucc_lib_config_print, config, UCC_CONFIG_PRINT_CONFIG, "UCC_CLS=basic\n");
    CHECK_PRINTS(ucc_lib_config_print, config, UCC_CONFIG_PRINT_HEADER, "A title");
    CHECK_PRINTS(ucc_lib_config_print, config, UCC_CONFIG_PRINT_CONFIG | UCC_CONFIG_PRINT_DOC, "# ");
    ucc_lib_config_release(config);
}

CASE(context_settings_can_be_modified_and_printed, 1) {
    ucc_context_config_h config;
    lib = open_lib(UCC_THREAD_SINGLE);
    OK(ucc_context_config_read(lib, NULL, &config));
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_EPS", "123"));
    OK(ucc_context_config_modify(config, NULL, "ESTIMATED_NUM_PPN", "4"));
    OK(ucc_context_config_modify(config, NULL, "NODE_LOCAL_ID", "0"));
    OK(ucc_context_config_modify(config, "tl/ucp", "TUNE", "allreduce:0-4k:@knomial"));
    CHECK_PRINTS(ucc_context_config_print, config, UCC_CONFIG_PRINT_CONFIG, "UCC_TL_UCP_TUNE=allreduce:0-4k:@knomial\n");
    EQUAL(ucc_context_config_modify(config, NULL, "NO_SUCH_SETTING", "1"), UCC_ERR_NO_MESSAGE);
    EQUAL(ucc_context_config_modify(config, "tl/nowhere", "TUNE", "0"), UCC_ERR_NOT_FOUND);
    OK(ucc_context_config_modify(config, "tl/ucp", "BCAST_KN_RADIX", "7"));
    CHECK(ucc_context_config_modify(config, "tl/ucp", "BCAST_KN_RADIX", "many") < 0);
    ucc_context_config_release(config);
    OK(ucc_finalize(lib));
}

/* Imports the handle that the next rank exported. */
static ucc_mem_map_mem_h import_from_neighbour(ucc_mem_map_mem_h own, size_t bytes, const ucc_mem_map_params_t *params) {
    struct oob oob = {.channel = 1, .rank = rank, .size = ranks};
    size_t sizes[MAX_RANKS];
    char padded[1 << 14], (*all)[sizeof padded] = malloc(ranks * sizeof padded);
    int next = (rank + 1) % ranks;
    CHECK(own && bytes > 0 && bytes <= sizeof padded);
    oob_allgather(&oob, &bytes, sizes, sizeof bytes);
    oob_allgather(&oob, memcpy(padded, own, bytes), all, sizeof padded);
    ucc_mem_map_mem_h theirs = memcpy(malloc(sizes[next]), all[next], sizes[next]);
    OK(ucc_mem_map(world.context, UCC_MEM_MAP_MODE_IMPORT, params, &sizes[next], &theirs));
    free(all);
    return theirs;
}

CASE(mapped_memory_can_be_exported_imported_and_used, 2) {
    ucc_mem_map_mem_h own;
    size_t bytes;
    start();
    struct call *call = new_call(world, UCC_COLL_TYPE_ALLTOALL, 1024, 0, false);
    ucc_mem_map_t segment = {call->src.data, call->src.length * sizeof(int32_t)};
    ucc_mem_map_params_t params = {&segment, 1};
    CHECK(ucc_mem_map(world.context, UCC_MEM_MAP_MODE_LAST, &params, &bytes, &own) < 0);
    OK(ucc_mem_map(world.context, UCC_MEM_MAP_MODE_EXPORT, &params, &bytes, &own));
    ucc_mem_map_mem_h theirs = import_from_neighbour(own, bytes, &params);
    call->args.mask |= UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH;
    call->args.src_memh.local_memh = own;
    perform(call);
    OK(ucc_mem_unmap(&theirs));
    OK(ucc_mem_unmap(&own));
    stop();
}

static void await_post_event(ucc_ee_h ee, ucc_coll_req_h request) {
    ucc_ev_t *event;
    while (ucc_ee_get_event(ee, &event) == UCC_ERR_NOT_FOUND) progress(world);
    EQUAL(event->ev_type, UCC_EVENT_COLLECTIVE_POST);
    CHECK(event->req == request);
    OK(ucc_ee_ack_event(ee, event));
}

CASE(a_thread_engine_posts_once_compute_is_complete, 3) {
    start();
    for (int blocking = 0; blocking < 2; blocking++) {
        ucc_ee_h ee;
        ucc_ev_t *none, seen;
        OK(ucc_ee_create(world.handle, &(ucc_ee_params_t){.ee_type = UCC_EE_CPU_THREAD}, &ee));
        EQUAL(ucc_ee_get_event(ee, &none), UCC_ERR_NOT_FOUND);
        struct call *call = new_call(world, UCC_COLL_TYPE_ALLREDUCE, 100, 0, false);
        fill(call, blocking);
        OK(ucc_collective_init(&call->args, &call->request, world.handle));
        ucc_ev_t computed = {.ev_type = UCC_EVENT_COMPUTE_COMPLETE, .req = call->request};
        OK(ucc_collective_triggered_post(ee, &computed));
        OK(ucc_ee_set_event(ee, &computed));
        if (blocking) OK(ucc_ee_wait(ee, &seen));
        else await_post_event(ee, call->request);
        finish(call);
        OK(ucc_ee_destroy(ee));
    }
    stop();
}
