// Writes the simulated driver's core dump for the status in its argument.
#include <cstdlib>

#include "core_dump.h"

int main(int, char **arguments) {
    simulator::write_core_dump(std::atoi(arguments[1]), 1ull << 40, dim3(8, 4, 2), dim3(5, 6, 7), dim3(3, 2, 1));
}
