/* Raises two errors on the host, and handles those that the arguments name. */
#include <kernscope.h>
#include <stdio.h>

int main(int count, char **arguments) {
    const kernscope_channel *channel = kernscope_host();
    for (int row = 0; row < 3; row++) KS_RAISE_MAX(RowOverflow, row * 5 % 7);
    KS_RAISE(BadInput, count);
    kernscope_wait(channel);
    for (int index = 1; index < count; index++) printf("%d ", (int)kernscope_mark_handled(channel, arguments[index]));
    return kernscope_get_maximum(channel, "RowOverflow") == 5 ? 0 : 3;
}
