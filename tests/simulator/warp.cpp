// Runs the threads of a block as fibers, with the warp intrinsics between them.
//
// Warps take turns at random, and in CUDA the lanes of a warp diverge at random, as independent thread scheduling
// allows. An intrinsic that is used against its specification aborts the process.
#include "warp.h"

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <random>
#include <vector>

namespace simulator {
namespace {

constexpr size_t STACK_BYTES = 64 << 10;
constexpr int ILLEGAL_ADDRESS = 700;
// One in this many groups of converged lanes is split in two.
constexpr unsigned DIVERGENCE_PERIOD = 16;

enum class State { Ready, Waiting, Exited };

struct Fiber {
    Thread thread;
    State state;
    Operation operation;
    uint64_t mask, value, result;
    unsigned source_lane;
    const void *call_site;
    bool is_started = false;
    jmp_buf context;
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
};

struct Scheduler {
    std::vector<std::unique_ptr<Fiber>> fibers;
    Fiber *running = nullptr;
    jmp_buf context;
    int fault = 0;
    std::minstd_rand random{1};
};

thread_local Scheduler scheduler;

[[noreturn]] void fail(const char *message) {
    std::fprintf(stderr, "simulator: %s\n", message);
    std::abort();
}

// Unlike swapcontext, this makes no system call.
void suspend_fiber() {
    if (!_setjmp(scheduler.running->context)) _longjmp(scheduler.context, 1);
}

void run_fiber() {
    for (;;) {
        scheduler.running->thread.grid->kernel();
        scheduler.running->state = State::Exited;
        suspend_fiber();
    }
}

void resume_fiber(Fiber &fiber) {
    scheduler.running = &fiber;
    if (!_setjmp(scheduler.context)) {
        if (std::exchange(fiber.is_started, true)) _longjmp(fiber.context, 1);
        ucontext_t start;
        getcontext(&start);
        start.uc_stack = {fiber.stack.get(), 0, STACK_BYTES};
        makecontext(&start, run_fiber, 0);
        setcontext(&start);
    }
    scheduler.running = nullptr;
}

void handle_segmentation_fault(int) {
    if (scheduler.running) raise_fault(ILLEGAL_ADDRESS);
    signal(SIGSEGV, SIG_DFL);
}

struct Warp {
    std::unique_ptr<Fiber> *lanes;
    unsigned lane_count;

    template <class Predicate> uint64_t select_lanes(Predicate predicate) const {
        uint64_t mask = 0;
        for (unsigned lane = 0; lane < lane_count; lane++) mask |= uint64_t(predicate(*lanes[lane])) << lane;
        return mask;
    }

    uint64_t find_waiting_lanes(const Fiber &first) const {
        return select_lanes([&](const Fiber &other) {
            return other.state == State::Waiting && other.operation == first.operation && other.mask == first.mask &&
                   (first.operation != Operation::Ballot || other.call_site == first.call_site);
        });
    }

    // The lanes that complete the operation together with `first`, or 0 if it must wait for more.
    uint64_t find_group(const Fiber &first) const {
        const uint64_t waiting = find_waiting_lanes(first);
        const uint64_t own_lane = uint64_t(1) << first.thread.lane;
        if (first.mask && !(first.mask & own_lane)) fail("a lane is not in the mask of its own intrinsic");
        if (first.mask) return waiting == first.mask ? waiting : 0;

        if (first.thread.grid->is_hip) return waiting;

        // Lanes mostly wait for those that are still running, as the compiler's reconvergence points make them.
        const uint64_t running = select_lanes([](const Fiber &other) { return other.state == State::Ready; });
        const bool diverges = scheduler.random() % DIVERGENCE_PERIOD == 0;
        if (running && !diverges) return 0;
        return diverges ? waiting & (scheduler.random() | own_lane) : waiting;
    }

    void complete_operation(uint64_t group) const {
        const uint64_t ballot = group & select_lanes([](const Fiber &other) { return other.value != 0; });
        for (unsigned lane = 0; lane < lane_count; lane++) {
            Fiber &fiber = *lanes[lane];
            if (!(group >> lane & 1)) continue;
            fiber.state = State::Ready;
            if (fiber.operation == Operation::Ballot) {
                fiber.result = ballot;
            } else if (fiber.operation == Operation::Match) {
                fiber.result = group & select_lanes([&](const Fiber &other) { return other.value == fiber.value; });
            } else {
                if (!(group >> fiber.source_lane & 1)) fail("a shuffle reads a lane that does not take part");
                fiber.result = lanes[fiber.source_lane]->value;
            }
        }
    }

    // Runs each lane to its next intrinsic, and completes those that can be. False if the warp can do no more.
    bool run_step() const {
        bool has_run = false;
        for (unsigned lane = 0; lane < lane_count && !scheduler.fault; lane++) {
            if (lanes[lane]->state != State::Ready) continue;
            resume_fiber(*lanes[lane]);
            has_run = true;
        }
        uint64_t visited = 0;
        for (unsigned lane = 0; lane < lane_count && has_run; lane++) {
            const Fiber &fiber = *lanes[lane];
            if (fiber.state != State::Waiting || fiber.operation == Operation::Barrier || visited >> lane & 1) continue;
            visited |= find_waiting_lanes(fiber);
            if (const uint64_t group = find_group(fiber)) complete_operation(group);
        }
        return has_run;
    }
};

// Releases the threads that wait at a barrier. False if every thread has exited.
bool release_barrier(unsigned thread_count) {
    bool has_released = false;
    for (unsigned index = 0; index < thread_count; index++) {
        Fiber &fiber = *scheduler.fibers[index];
        if (fiber.state == State::Exited) continue;
        if (fiber.operation != Operation::Barrier) fail("a warp intrinsic waits for a lane that never reaches it");
        fiber.state = State::Ready;
        has_released = true;
    }
    return has_released;
}

dim3 split_index(uint64_t index, dim3 size) {
    return dim3(index % size.x, index / size.x % size.y, index / size.x / size.y);
}

void run_block(const Grid &grid, dim3 block_index, const std::function<bool()> &is_cancelled) {
    const unsigned thread_count = grid.block_size.x * grid.block_size.y * grid.block_size.z;
    const unsigned warp_size = grid.is_hip ? 64 : 32;
    while (scheduler.fibers.size() < thread_count) scheduler.fibers.push_back(std::make_unique<Fiber>());
    for (unsigned index = 0; index < thread_count; index++) {
        scheduler.fibers[index]->thread = {&grid, block_index, split_index(index, grid.block_size), index % warp_size};
        scheduler.fibers[index]->state = State::Ready;
    }

    do {
        std::vector<Warp> warps;
        for (unsigned first = 0; first < thread_count; first += warp_size)
            warps.push_back({&scheduler.fibers[first], std::min(warp_size, thread_count - first)});
        while (!warps.empty()) {
            const auto warp = warps.begin() + scheduler.random() % warps.size();
            if (!warp->run_step()) warps.erase(warp);
            // The fibers are in the middle of the kernel, so they cannot be used again.
            if (scheduler.fault || is_cancelled()) return scheduler.fibers.clear();
        }
    } while (release_barrier(thread_count));
}

} // namespace

const Thread &get_thread() { return scheduler.running->thread; }

uint64_t run_collective(Operation operation, uint64_t mask, uint64_t value, unsigned source_lane) {
    Fiber &fiber = *scheduler.running;
    fiber.state = operation == Operation::Yield ? State::Ready : State::Waiting;
    fiber.operation = operation;
    fiber.mask = mask;
    fiber.value = value;
    fiber.source_lane = source_lane;
    fiber.call_site = __builtin_return_address(0);
    suspend_fiber();
    return fiber.result;
}

static thread_local Thread faulting_thread;

void raise_fault(int status) {
    scheduler.fault = status;
    faulting_thread = get_thread();
    _longjmp(scheduler.context, 1);
}

Fault run_grid(const Grid &grid, const std::function<bool()> &is_cancelled) {
    static std::once_flag is_handler_set;
    std::call_once(is_handler_set, [] {
        struct sigaction action = {};
        action.sa_handler = handle_segmentation_fault;
        action.sa_flags = SA_NODEFER;
        sigaction(SIGSEGV, &action, nullptr);
    });

    const uint64_t block_count = uint64_t(grid.size.x) * grid.size.y * grid.size.z;
    for (uint64_t block = 0; block < block_count && !scheduler.fault && !is_cancelled(); block++)
        run_block(grid, split_index(block, grid.size), is_cancelled);
    return {std::exchange(scheduler.fault, 0), faulting_thread.block_index, faulting_thread.index};
}

} // namespace simulator
