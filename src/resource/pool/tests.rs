//! What only a fault inside the pool can show.

use super::Pool;
use crate::error::{WEIR_ERROR_INTERNAL, WEIR_OK, guard};
use crate::resource::pool_properties::PoolProperties;
use crate::resource::source::Direct;
use crate::resource::{AnyResource, Resource};
use crate::size::Layout;
use std::panic::resume_unwind;

fn host_pool() -> Pool {
    Pool::over(AnyResource::new(Direct::host()), &PoolProperties::default()).unwrap()
}

fn cycle(pool: &Pool) -> crate::error::Status {
    let layout = Layout::new(1000, 0).unwrap();
    guard(|| pool.deallocate_sync(pool.allocate_sync(layout)?, layout))
}

#[test]
fn a_pool_is_not_used_again_after_a_panic_under_one_of_its_locks() {
    fn panic_with<T>(_guard: T) -> crate::error::Result<()> {
        resume_unwind(Box::new(()))
    }
    let faults: [fn(&Pool) -> _; 3] = [
        |pool| panic_with(pool.0.caches.shared().lock()),
        |pool| panic_with(pool.0.caches.shared().lock_briefly()),
        |pool| panic_with(pool.0.store.lock()),
    ];
    for fault in faults {
        let pool = host_pool();
        assert_eq!(guard(|| fault(&pool)), WEIR_ERROR_INTERNAL);
        assert_eq!([cycle(&pool), guard(|| pool.trim(0).map(drop))], [WEIR_ERROR_INTERNAL; 2]);
    }
}

#[test]
fn a_call_from_a_destructor_that_another_panic_runs_does_no_harm() {
    struct Cycle<'a>(&'a Pool);
    impl Drop for Cycle<'_> {
        fn drop(&mut self) {
            assert_eq!(cycle(self.0), WEIR_OK);
        }
    }
    let pool = host_pool();
    guard(|| {
        let _cycle = Cycle(&pool);
        resume_unwind(Box::new(()))
    });
    assert_eq!(cycle(&pool), WEIR_OK);
}
