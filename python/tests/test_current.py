"""What a null argument of C++ code binds to, and resources as keys."""

import pytest
import weir

pytestmark = pytest.mark.usefixtures("cuda")


def test_borrowing_gives_whichever_was_set_last():
    ours, first, second = weir.DevicePool(), weir.DevicePool(), weir.DevicePool()
    theirs = [first]
    with weir.using_resource(ours):
        with weir.following_resource(lambda: theirs[0]):
            assert weir.borrow_current_resource() is ours
            theirs[0] = second
            assert weir.borrow_current_resource() is second
            assert weir.get_current_resource() is ours
        assert weir.borrow_current_resource() is ours


def test_a_getter_that_gives_no_resource_is_refused():
    with pytest.raises(weir.CallbackError, match="getter's result"):
        weir.following_resource(lambda: 7).__enter__()


def test_equal_resources_hash_and_sort_together():
    pool, device, same = weir.DevicePool(), weir.DeviceResource(), weir.DeviceResource()
    assert hash(device) == hash(same) != hash(pool)
    assert sorted([device, pool, same]).index(pool) != 1
