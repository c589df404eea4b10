//! The frames that GCC realigns, as it does for AVX, while it keeps the old stack pointer in one of
//! their slots. The unwinder cannot follow that rule. It takes such a frame for an ordinary one,
//! which gives the right caller but a wrong stack pointer, and so nonsense further out.

use super::modules::{self, Loaded};
use gimli::{
    BaseAddresses, CfaRule, DW_OP_breg6, DW_OP_deref, EhFrame, EhFrameHdr, NativeEndian, Reader,
    UnwindContext, UnwindSection,
};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Realigned(FxHashMap<u64, Option<i64>>);

impl Realigned {
    /// If this call is made from such a frame: where that slot is, from the frame pointer.
    #[inline]
    pub fn slot(&mut self, call: u64, modules: &[Loaded]) -> Option<i64> {
        *self.0.entry(call).or_insert_with(|| look_up(call, modules))
    }
}

#[cold]
fn look_up(call: u64, modules: &[Loaded]) -> Option<i64> {
    let Loaded { tables, bias, .. } = &modules[modules::place_of(call, modules)?];
    let bases = BaseAddresses::default()
        .set_eh_frame_hdr(tables.eh_frame_hdr_svma.as_ref()?.start)
        .set_eh_frame(tables.eh_frame_svma.as_ref()?.start);
    let index = EhFrameHdr::new(tables.eh_frame_hdr?, NativeEndian).parse(&bases, 8).ok()?;
    let frames = EhFrame::new(tables.eh_frame?, NativeEndian);
    let (mut context, address) = (UnwindContext::new(), call.wrapping_sub(*bias));
    let row = (index.table()?)
        .unwind_info_for_address(&frames, &bases, &mut context, address, EhFrame::cie_from_offset)
        .ok()?;
    let CfaRule::Expression(rule) = row.cfa() else { return None };
    let mut rule = rule.get(&frames).ok()?.0;
    let (first, offset) = (rule.read_u8().ok()?, rule.read_sleb128().ok()?);
    (first == DW_OP_breg6.0 && rule.slice() == [DW_OP_deref.0]).then_some(offset)
}
