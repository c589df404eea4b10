//! A BufferResource's statistics, memory records and scopes.

use super::buffer::object;
use super::convert::{RawRef, borrow, create, destroy, fill, fill_if_wanted, slice, string};
use super::options::texts;
use super::text::answer_text;
use crate::budget::{FormatterCode, MemoryRecord, ReportEntry, Statistic, Statistics, Tier};
use crate::error::{Result, Status, guard};
use crate::resource::pool_properties::refuse_if;
use std::ffi::c_char;

const TIER: &str = "one of a BufferResource's resources";

/// Makes statistics, for BufferResources to share. While disabled they record nothing.
///
/// Weir adds `alloc-TYPE-bytes` and `-time`, and `copy-TYPE-to-TYPE-bytes`, `-time` and
/// `-stream-delay`, where TYPE is `device`, `pinned_host` or `host`. A copy's times are taken in
/// stream order, and appear once its stream has passed it. A copy to or from a file has `disk` as
/// a TYPE, and no delay. Spilling adds `room-wait-time`, `spill-failures`, `prefetch-bytes` and
/// `prefetch-failures`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_create(
    enabled: bool,
    out: *mut *mut Statistics,
) -> Status {
    create(out, || Ok(Statistics::new(enabled)))
}

/// Makes another owner of the same statistics.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_clone(
    statistics: *const Statistics,
    out: *mut *mut Statistics,
) -> Status {
    create(out, || borrow(statistics, "statistics").cloned())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_release(statistics: *mut Statistics) {
    destroy(statistics);
}

/// False for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_is_enabled(statistics: *const Statistics) -> bool {
    borrow(statistics, "statistics").is_ok_and(Statistics::is_enabled)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_set_enabled(
    statistics: *const Statistics,
    enabled: bool,
) -> Status {
    guard(|| borrow(statistics, "statistics").map(|statistics| statistics.set_enabled(enabled)))
}

/// Forgets every figure and scope. Report entries stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_clear(statistics: *const Statistics) -> Status {
    guard(|| object(statistics, "statistics").map(Statistics::clear))
}

/// Adds a finite value under a name of your own. The report shows a name that ends in `-bytes` as a
/// size, and one that ends in `-time` or `-delay` as seconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_add(
    statistics: *const Statistics,
    name: *const c_char,
    value: f64,
) -> Status {
    guard(|| {
        refuse_if(!value.is_finite(), "a statistic's value must be finite")?;
        object(statistics, "statistics")?.add(&string(name, "name")?.to_string_lossy(), value);
        Ok(())
    })
}

/// `WEIR_ERROR_INVALID_ARGUMENT` if nothing has been added under the name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_get(
    statistics: *const Statistics,
    name: *const c_char,
    out: *mut Statistic,
) -> Status {
    fill(out, || object(statistics, "statistics")?.get(&string(name, "name")?.to_string_lossy()))
}

/// The sum of the scopes that have ended under the name, with the highest of their peaks.
/// `WEIR_ERROR_INVALID_ARGUMENT` if there are none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_get_scope(
    statistics: *const Statistics,
    name: *const c_char,
    out: *mut MemoryRecord,
) -> Status {
    fill(out, || object(statistics, "statistics")?.scope(&string(name, "name")?.to_string_lossy()))
}

/// Has the report show `count` figures on one line under `name`, in place of their rows. This does
/// nothing while disabled, or if the name has an entry. `WEIR_ERROR_INVALID_ARGUMENT` unless `count`
/// is what the formatter takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_add_report_entry(
    statistics: *const Statistics,
    name: *const c_char,
    figures: *const *const c_char,
    count: usize,
    formatter: FormatterCode,
) -> Status {
    guard(|| {
        let entry = ReportEntry::new(texts(figures, count, "figures")?, formatter)?;
        let name = string(name, "name")?.to_string_lossy();
        object(statistics, "statistics").map(|statistics| statistics.add_report_entry(&name, entry))
    })
}

/// Gives a report for people, to be passed to `weir_string_free`. Each of `count` resources of a
/// BufferResource adds a row for all that it has served.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_report(
    statistics: *const Statistics,
    resources: *const RawRef,
    count: usize,
    out: *mut *mut c_char,
) -> Status {
    answer_text(out, || {
        let tiers =
            slice(resources, count, "resources")?.iter().map(|resource| resource.find(TIER));
        Ok(object(statistics, "statistics")?.report(&tiers.collect::<Result<Vec<_>>>()?))
    })
}

/// Gives JSON, to be passed to `weir_string_free`. `statistics` maps names to `count`, the sum as
/// `value`, and `max`. `memory_records`, present if a scope has ended, maps names to `num_calls`,
/// `peak_bytes`, `total_bytes` and `global_peak_bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_statistics_to_json(
    statistics: *const Statistics,
    out: *mut *mut c_char,
) -> Status {
    answer_text(out, || Ok(object(statistics, "statistics")?.to_json()))
}

/// All that one of a BufferResource's resources has served, whether or not statistics are enabled.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_memory_record_get(
    resource: RawRef,
    out: *mut MemoryRecord,
) -> Status {
    fill(out, || Ok(resource.find::<Tier>(TIER)?.account.balance().record))
}

/// Opens a scope for this thread on one of a BufferResource's resources. Scopes nest. A block
/// allocated inside one is charged, when any thread frees it, to this thread's innermost scope.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_memory_scope_push(resource: RawRef) -> Status {
    guard(|| resource.find::<Tier>(TIER).map(|tier| tier.account.scopes.push()))
}

/// Closes this thread's innermost scope and folds it into the one around it. Unless `statistics` is
/// NULL, the scope is recorded there under `name`. `out` may be NULL.
/// `WEIR_ERROR_INVALID_STATE` if no scope is open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weir_memory_scope_pop(
    resource: RawRef,
    statistics: *const Statistics,
    name: *const c_char,
    out: *mut MemoryRecord,
) -> Status {
    fill_if_wanted(out, || {
        let account = &resource.find::<Tier>(TIER)?.account;
        let name = (!statistics.is_null()).then(|| string(name, "name")).transpose()?;
        let scope = account.scopes.pop()?;
        if let Some(name) = name {
            let global_peak = account.balance().record.peak_live_bytes;
            borrow(statistics, "statistics")?.add_scope(
                &name.to_string_lossy(),
                &scope,
                global_peak,
            );
        }
        Ok(scope)
    })
}
