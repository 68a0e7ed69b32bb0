//! What each instruction means, as IR.
//!
//! A meaning is a function on the [`Machine`]. It takes the operands from left to right and asks for the modifiers
//! that it understands. Whatever it leaves over refuses the kernel, so nothing is ever ignored by accident.

mod add;
mod atomic;
mod bits;
mod calls;
mod cluster;
mod compare;
mod constant;
mod control;
mod convert;
mod copy;
mod extremes;
mod float;
mod half;
mod image;
mod machine;
mod marks;
mod matrix;
mod memory;
mod multiply;
mod narrow;
mod operands;
mod phase;
mod video;
mod warp;

use recubin_ir::{ClusterBarrier, Op, Overlap, Type, Value};
use recubin_sass::{Instruction, Modifier, Opcode};

pub use self::calls::Stack;
pub use self::cluster::is_about_clusters;
pub use self::constant::Tables;
pub use self::copy::Scoreboards;
pub use self::float::answer_division_checks;
pub use self::machine::Machine;
pub use self::matrix::beyond_reach;
pub use self::multiply::{partial_product, signed_correction};
use crate::Reason;
use crate::generation::Family;
use crate::transfer::{synchronises_after, transfer};

type Result<T = ()> = std::result::Result<T, Reason>;

impl<'a> Machine<'a> {
    /// Runs one instruction. For a transfer of control it gives the condition under which that happens.
    pub fn execute(&mut self, index: usize, instruction: &'a Instruction) -> Result<Option<Value>> {
        match &self.program.marks {
            Some(marks) => self.execute_marked(marks, index, instruction),
            None => self.execute_unmarked(index, instruction),
        }
    }

    fn execute_unmarked(&mut self, index: usize, instruction: &'a Instruction) -> Result<Option<Value>> {
        self.await_copies(instruction);
        if !self.begin(index, instruction) {
            return Ok(None);
        }
        let condition = match transfer(self.program, instruction)? {
            Some(_) if synchronises_after(instruction) => {
                self.ignore(&[Modifier::S]);
                compute(self, instruction.opcode)?;
                Some(self.guard())
            }
            Some(transfer) => Some(control::transfer(self, transfer)?),
            None => compute(self, instruction.opcode).map(|()| None)?,
        };
        self.end()?;
        Ok(condition)
    }

    /// Where the indirect branch `instruction` goes.
    pub fn branch_address(&mut self, index: usize, instruction: &'a Instruction) -> Result<Value> {
        self.begin(index, instruction);
        control::branch_address(self, instruction)
    }
}

fn compute(m: &mut Machine<'_>, opcode: Opcode) -> Result {
    use Opcode as O;
    use Type::{F32, F64};
    let maxwell = m.program.generation.family == Family::Maxwell;
    match opcode {
        O::MOV | O::MOV32I | O::UMOV => bits::mov(m),
        O::R2UR => bits::to_uniform(m),
        O::SEL | O::USEL => bits::select(m),
        O::LOP | O::LOP32I => bits::lop(m),
        O::LOP3 | O::ULOP3 => bits::lop3(m),
        O::PLOP3 | O::UPLOP3 => bits::plop3(m),
        O::SHL => bits::shift_left(m),
        O::SHR => bits::shift_right(m),
        O::SHF | O::USHF => bits::funnel_shift(m),
        O::BFE => bits::extract(m),
        O::BFI => bits::insert(m),
        O::BMSK | O::UBMSK => bits::mask(m),
        O::SGXT | O::USGXT => bits::extend(m),
        O::PRMT | O::UPRMT => bits::permute(m),
        O::POPC | O::UPOPC => bits::population(m),
        O::FLO | O::UFLO => bits::find_leading(m),
        O::BREV | O::UBREV => bits::reverse(m),
        O::P2R | O::UP2UR => bits::predicates_to_register(m),
        O::R2P | O::UR2UP => bits::register_to_predicates(m),

        O::IADD | O::IADD32I if maxwell => add::with_flags(m, 2),
        O::IADD3 if maxwell => add::with_flags(m, 3),
        O::ISAD => add::distance(m),
        O::ISUB => add::subtract(m),
        O::IADD => add::with_predicates(m, 2),
        O::IADD3 | O::UIADD3 => add::with_predicates(m, 3),
        O::VIADD | O::UVIADD => extremes::add(m),
        O::VIMNMX | O::UVIMNMX | O::VIMNMX3 | O::VIADDMNMX => extremes::min_max(m),
        O::IMNMX | O::UIMNMX if !maxwell => extremes::min_max(m),
        O::ISCADD | O::ISCADD32I | O::LEA | O::ULEA => add::scaled(m),
        O::IABS | O::UIABS => add::absolute(m),
        O::IMNMX => add::min_max(m),
        O::XMAD => multiply::xmad(m),
        O::IMAD | O::IMAD32I | O::IMUL | O::IMUL32I if maxwell => multiply::imad_with_flags(m),
        O::IMAD | O::UIMAD => multiply::imad(m),
        O::IDP => multiply::dot(m),
        O::VADD | O::VABSDIFF | O::VMNMX | O::VSET | O::VMAD | O::VSHL | O::VSHR => video::scalar(m),
        O::VADD2 | O::VABSDIFF2 | O::VMNMX2 | O::VSET2 => video::packed(m, 16),
        O::VADD4 | O::VABSDIFF4 | O::VMNMX4 | O::VSET4 => video::packed(m, 8),

        O::ISETP | O::UISETP => compare::set_predicates(m, compare::integers),
        O::FSETP | O::UFSETP => compare::set_predicates(m, |m| compare::floats(m, F32)),
        O::DSETP => compare::double_predicates(m),
        O::PSETP => compare::set_predicates(m, compare::predicates),
        O::CSETP => compare::set_predicates(m, compare::flags),
        O::ISET => compare::set_register(m, compare::integers),
        O::FSET | O::UFSET => compare::set_register(m, |m| compare::floats(m, F32)),
        O::DSET => compare::set_register(m, |m| compare::floats(m, F64)),
        O::PSET => compare::set_register(m, compare::predicates),
        O::CSET => compare::set_register(m, compare::flags),
        O::ICMP => compare::select_by_integer(m),
        O::FCMP => compare::select_by_float(m),

        O::FADD | O::UFADD | O::FADD32I => float::add(m, F32),
        O::FMUL | O::UFMUL | O::FMUL32I => float::multiply(m, F32),
        O::FHADD => float::mixed(m, Op::FAdd, 1),
        O::FHFMA => float::mixed(m, Op::Fma, 2),
        O::FADD2 => float::on_pairs(m, Op::FAdd),
        O::FMUL2 => float::on_pairs(m, Op::FMul),
        O::FFMA2 => float::on_pairs(m, Op::Fma),
        O::FFMA | O::UFFMA | O::FFMA32I => float::fma(m, F32),
        O::FMNMX | O::FMNMX3 | O::UFMNMX => float::min_max(m, F32),
        O::DADD => float::add(m, F64),
        O::DMUL => float::multiply(m, F64),
        O::DFMA => float::fma(m, F64),
        O::DMNMX => float::min_max(m, F64),
        O::FSEL | O::UFSEL => float::select(m),
        O::FCHK => float::check_division(m),
        O::RRO => float::reduce_range(m),
        O::MUFU => float::approximate(m),
        O::HADD2 | O::HADD2_32I => half::add(m),
        O::HMUL2 | O::HMUL2_32I => half::multiply(m),
        O::HFMA2 | O::HFMA2_32I => half::fma(m),
        O::HMNMX2 => half::min_max(m),
        O::HSET2 => half::set_register(m),
        O::HSETP2 => half::set_predicates(m),

        O::F2F | O::UF2F => convert::float_to_float(m),
        O::FRND | O::UFRND => convert::round(m),
        O::F2FP | O::UF2FP => narrow::convert(m),
        O::F2I | O::UF2I => convert::float_to_integer(m),
        O::F2IP | O::UF2IP => convert::pack_integers(m, convert::rounded),
        O::I2IP => convert::pack_integers(m, convert::saturated),
        O::I2F | O::UI2F | O::I2FP | O::UI2FP => convert::integer_to_float(m),
        O::I2I | O::UI2I => convert::integer_to_integer(m),

        O::LDG if m.has(Modifier::_256) => memory::load_wide(m),
        O::STG if m.has(Modifier::_256) => memory::store_wide(m),
        O::LD | O::LDG | O::LDS | O::LDL => memory::load(m),
        O::ST | O::STG | O::STS | O::STL => memory::store(m),
        O::ATOMS if m.has(Modifier::ARRIVE) => phase::arrive_in_place(m),
        O::ATOM | O::ATOMG | O::ATOMS | O::RED | O::REDG => atomic::operate(m),
        O::LDSLK => atomic::load_locked(m),
        O::STSCUL => atomic::store_unlocking(m),
        O::LDC | O::ULDC | O::LDCU => constant::load(m),
        O::TEX | O::TEXS | O::TLD | O::TLDS | O::TLD4 | O::TLD4S => image::texture(m),
        O::SULD | O::SUST => image::surface(m),
        O::QSPC => memory::query_space(m),
        O::MEMBAR => memory::fence(m),
        O::CCTL | O::CCTLL => memory::cache_control(m),

        O::LDGSTS => copy::copy(m),
        O::LDGDEPBAR => copy::commit(m),
        O::DEPBAR => copy::wait(m),
        O::SYNCS => phase::operate(m),
        O::ARRIVES => phase::after_copies(m),
        O::UBLKCP => phase::bulk_copy(m),
        O::FENCE => phase::fence(m),
        // A port has waited for each bulk copy that this would make a group of.
        O::UTMACMDFLUSH => Ok(()),
        O::HMMA | O::IMMA | O::BMMA | O::DMMA | O::QMMA => matrix::multiply(m),
        O::LDSM => matrix::load(m),
        O::STSM => matrix::store(m),
        O::MOVM => matrix::transpose(m),

        O::S2R | O::S2UR | O::CS2R | O::CS2UR => warp::special_register(m),
        O::BAR => warp::barrier(m),
        O::ACQBULK => cluster::overlap(m, Overlap::Wait),
        O::PREEXIT => cluster::overlap(m, Overlap::Admit),
        O::UCGABAR_ARV => cluster::barrier(m, ClusterBarrier::Arrive),
        O::UCGABAR_WAIT => cluster::barrier(m, ClusterBarrier::Wait),
        O::B2R => warp::barrier_result(m),
        O::WARPSYNC => warp::synchronise(m),
        O::SHFL => warp::shuffle(m),
        O::VOTE | O::VOTEU => warp::vote(m),
        O::MATCH => warp::match_value(m),
        O::REDUX | O::CREDUX => warp::reduce(m),
        O::ELECT => warp::elect(m),
        O::ENDCOLLECTIVE => warp::end_collective(m),

        O::BSSY => control::open_region(m),
        O::BSYNC => control::close_region(m),
        O::BMOV => control::move_barrier(m),
        O::YIELD => control::yield_lanes(m),
        O::NANOSLEEP => control::sleep(m),
        O::LEPC | O::ULEPC => control::return_address(m),
        O::NOP => control::nop(m),
        // These wait for results or for errors, which the target's own code does where it must.
        O::TEXDEPBAR | O::ERRBAR | O::CGAERRBAR => control::wait(m),
        _ => Err(Reason::Opcode(opcode.name())),
    }
}
