/* What a fragment in the docs may use without declaring it. A fragment may declare these again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weir/weir.h>

void check(weir_status status);

extern weir_stream stream;
extern weir_resource_ref pool;
extern weir_resource_ref resource;
extern size_t bytes;
