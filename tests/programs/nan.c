/* Checks that its argument is a number. */
#include <kernscope.h>
#include <math.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    const double value = atof(arguments[count - 1]);
    KS_ASSERT(count == 2);
    KS_CHECK(!isnan(value));
    return 0;
}
