// Traces the same results with any OpenMP schedule. With an argument, each iteration swaps two stages.
#include <kernscope.h>

int main(int argument_count, char **) {
    for (int step = 0; step < 50; step++) {
#pragma omp parallel for schedule(runtime)
        for (int index = 0; index < 64; index++) {
            const int item = (index + step) % 3;
            KS_TRACE(begin, item);
            if (argument_count > 1) KS_TRACE(store, item, step, index);
            KS_TRACE(load, item, step, index);
            if (argument_count == 1) KS_TRACE(store, item, step, index);
        }
    }
}
