// What happens to an element that was selected from the input. With ROUNDS, a float is first rounded to even.
#include "transform.h"

INLINE ulong finish_selected(ulong bits, PostTable post, long feature) {
    const Step step = load_step(0, 0, post, feature);
    return ROUNDS ? post_finish(DST, rint(to_float(SRC, bits)), step.post) : transform(bits, &step);
}
