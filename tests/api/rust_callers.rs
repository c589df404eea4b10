//! Rust code as it was written for the release, which must still compile and work.

use crate::handle::{MIB, gpu};
use weir::budget::{BufferResource, MemoryType, Settings, Statistics};
use weir::resource::AnyResource;
use weir::resource::pool::Pool;
use weir::resource::pool_properties::PoolProperties;

#[test]
fn a_budget_is_made_from_settings_with_every_field_written_out() {
    let _gpu = gpu();
    let pool = AnyResource::new(Pool::device(&PoolProperties::default()).unwrap());
    let settings = Settings {
        device_limit: MIB as i64,
        pinned: None,
        spill_check: None,
        stream_count: 1,
        statistics: Statistics::new(false),
    };
    let budget = BufferResource::create(pool.as_ref(), settings).unwrap();
    assert_eq!(budget.balance(MemoryType::Device).limit, MIB as i64);
    assert_eq!(budget.balance(MemoryType::Host).limit, i64::MAX);
}
