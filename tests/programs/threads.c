/* C11 on host threads. The argument names a scenario. */
#define _POSIX_C_SOURCE 200809L
#include <kernscope.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, ITERATION_COUNT = 200000 };

static void run_types(void) {
    struct {
        unsigned flag : 3;
    } bits = {5};
    const int *nothing = NULL;
    KS_RAISE(Types, (_Bool)1, (signed char)-8, (unsigned short)60000, -70000, 4000000000u, -5000000000l, ~0ul, 0.1f,
             0.1, nothing, bits.flag, 0.25l);
    KS_RAISE(Bare);
}

static void *report_repeatedly(void *unused) {
    for (int turn = 0; turn < ITERATION_COUNT; turn++) {
        KS_CHECK(turn < 0, turn);
        KS_TRACE(flood, turn, turn);
    }
    return unused;
}

/* Polls repeatedly while the threads write. */
static void run_collected(void) {
    pthread_t threads[THREADS];
    const kernscope_channel *host = kernscope_host();
    for (int index = 0; index < THREADS; index++) pthread_create(&threads[index], NULL, report_repeatedly, NULL);
    for (int turn = 0; turn < 50; turn++) kernscope_poll(host);
    for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
    kernscope_wait(host);
    printf("%llu\n", (unsigned long long)kernscope_count(host));
}

/* Sets a counter to 2^32 - 1, as other threads eventually would. */
static void run_wraps(void) {
    for (int turn = 0; turn < 2300; turn++) {
        KS_RAISE(Flood);
        if (turn != 299) continue;
        ks_u32 *count = ks_host_root->channel + KS_COUNTERS;
        while (*count != 300) count++;
        *count = 0xffffffffu;
    }
}

static void run_interface(void) {
    const kernscope_channel *host = kernscope_host();
    const char *names[] = {"sector"};
    const int64_t values[] = {17};
    kernscope_record record;
    kernscope_select("score*", "5-9");
    printf("shows %d %d %d\n", kernscope_shows("score.bad", 5), KS_SHOW(score.bad, 5), KS_SHOW(locate, 5));
    printf("%d", kernscope_select("score", "9-5"));
    printf(" %s\n", kernscope_last_error());
    kernscope_set_asserts(0);
    KS_ASSERT(0);
    kernscope_host_phase("bin", KERNSCOPE_HERE);
    for (int row = 0; row < 300; row++) KS_RAISE(RowOverflow, row, row * 0.5);
    printf("this phase %d %d\n", KS_HAS_ERROR(), KS_HAS_ERROR_NOW());
    kernscope_host_phase("next", KERNSCOPE_HERE);
    printf("next phase %d\n", KS_HAS_ERROR());
    kernscope_wait(host);
    kernscope_get_record(host, 3, &record);
    printf("any %d, count %d, records %d of %u\n", kernscope_any(host), (int)kernscope_count(host),
           (int)kernscope_records(host), kernscope_capacity());
    printf("%s in %s %d: %s = %d, %s = %g\n", record.name, record.kernel, (int)record.launch, record.values[0].name,
           (int)record.values[0].integer, record.values[1].name, record.values[1].real);
    printf("past the end %d\n", kernscope_get_record(host, 256, &record));
    kernscope_print(host);
    kernscope_clear(host);
    printf("cleared %d %d\n", kernscope_any(host), KS_HAS_ERROR());
    kernscope_raise(host, "BadSector", 1, names, values, KERNSCOPE_HERE);
    kernscope_poll(host);
    printf("raised %d %d\n", (int)kernscope_count(host), KS_HAS_ERROR_NOW());
}

int main(int count, char **arguments) {
    const char *scenario = count > 1 ? arguments[1] : "";
    if (!strcmp(scenario, "types")) run_types();
    if (!strcmp(scenario, "collected")) run_collected();
    if (!strcmp(scenario, "wraps")) run_wraps();
    if (!strcmp(scenario, "interface")) run_interface();
    if (!strcmp(scenario, "killed")) {
        report_repeatedly(NULL);
        raise(SIGKILL);
    }
    if (!strcmp(scenario, "fork")) {
        KS_RAISE(Before);
        if (fork() == 0) KS_RAISE(InChild);
        wait(NULL);
    }
    return 0;
}
