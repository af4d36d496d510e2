//! Turns a call into products that cuBLASLt takes.
//!
//! For FP8 it needs the bias and the scales aligned to 16 bytes. With block scales it also needs a multiple of 4 rows, and
//! each row of the weights' scales padded to a multiple of 4.

use pretune::Type;
use pretune::driver::Argument;
use pretune::library::{Matmul, MatmulSizes, Scales};

use crate::driver::api::{Result, unsupported};
use crate::libraries::matmul::call::{MatmulCall, offset, products};
use crate::libraries::realign::Extent;

/// One call of the library.
pub struct Piece {
    pub call: MatmulCall,
    /// The extents of the bias and of the two scales, if they may have to be copied.
    pub extents: [Extent; 3],
}

impl Piece {
    /// Makes the piece for a call's rows, which are cut from `whole_m` rows.
    #[inline]
    fn new(matmul: &Matmul, call: MatmulCall, whole_m: i64) -> Self {
        if !matmul.is_scaled() {
            return Self { call, extents: Default::default() };
        }
        let (MatmulSizes { m, n, k, .. }, scales) = (call.sizes, matmul.scales);
        let floats = |runs: i64, run: i64, pitch: i64, needed_pitch: i64| {
            let [run_bytes, pitch, needed_pitch] =
                [run, pitch, needed_pitch].map(|it| it as usize * size_of::<f32>());
            Extent { runs: runs as usize, run_bytes, pitch, needed_pitch }
        };
        let [of_a, of_b] = match scales {
            Scales::Tensor => [floats(1, 1, 1, 1); 2],
            Scales::Rows => [floats(1, m, m, m), floats(1, n, n, n)],
            _ => [
                floats(Scales::blocks(k), m, whole_m, m),
                floats(Scales::blocks(n), Scales::blocks(k), scales.pitch(k), Scales::PaddedBlocks.pitch(k)),
            ],
        };
        let bias = Extent::contiguous(if matmul.bias { n as usize * matmul.bias_type().size() } else { 0 });
        Self { call, extents: [bias, of_a, of_b] }
    }

    /// Returns the address and the extent of each operand that may have to be copied.
    #[inline]
    pub fn small_operands(&mut self) -> impl Iterator<Item = (&mut u64, Extent)> {
        let MatmulCall { bias, a_scale, b_scale, .. } = &mut self.call;
        [bias, a_scale, b_scale].into_iter().zip(self.extents)
    }
}

/// Returns the pieces of a call, in order.
///
/// If block scales come with rows that are no multiple of 4, a second piece has the last 4 rows. It writes up to 3 of them
/// again, so an op that accumulates cannot be cut in this way.
#[inline]
pub fn pieces(matmul: &Matmul, args: &[Argument<'_>]) -> Result<impl Iterator<Item = Piece>> {
    let is_cut = |call: &MatmulCall| matmul.scales.has_blocks() && call.sizes.m % 4 != 0;
    if matmul.scales.has_blocks()
        && products(matmul, args)?.any(|call| is_cut(&call) && (call.sizes.m < 4 || matmul.accumulate))
    {
        return Err(unsupported("with block scales, cuBLASLt needs a multiple of 4 rows"));
    }
    Ok(products(matmul, args)?.flat_map(move |call| {
        let m = call.sizes.m;
        let tail = is_cut(&call).then(|| MatmulCall {
            a_scale: offset(call.a_scale, m - 4, Type::F32),
            ..call.rows(matmul, m - 4, 4)
        });
        let head = if tail.is_some() { call.rows(matmul, 0, m - m % 4) } else { call };
        [head].into_iter().chain(tail).map(move |part| Piece::new(matmul, part, m))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKS: Matmul =
        Matmul { scales: Scales::Blocks, ..Matmul::plain(Type::F8E4m3, Type::F8E4m3, Type::Bf16) };

    /// Cuts a product of `m` by 256 by 768.
    fn cut(matmul: Matmul, m: i64) -> Result<Vec<Piece>> {
        let buffers = [1 << 20, 2 << 20, 3 << 20, 4 << 20, 5_u64 << 20].map(Argument::scalar);
        let sizes = [m, 256, 768, 1, 0, 1, 768, 768, 256, 0, 0, 0].map(Argument::scalar);
        Ok(pieces(&matmul, &Vec::from_iter(buffers.into_iter().chain(sizes)))?.collect())
    }

    #[test]
    fn odd_rows_with_block_scales_become_two_products_whose_scales_are_repacked() {
        let [head, tail] = &cut(BLOCKS, 70).unwrap()[..] else { panic!() };
        let outline = |it: &Piece| {
            (it.call.sizes.m, [it.call.out, it.call.a, it.call.a_scale].map(|it| it % (1 << 20)))
        };
        assert_eq!([outline(head), outline(tail)], [(68, [0; 3]), (4, [66 * 512, 66 * 768, 66 * 4])]);
        assert_eq!(tail.extents[1], Extent { runs: 6, run_bytes: 16, pitch: 280, needed_pitch: 16 });
        assert_eq!(tail.extents[2], Extent { runs: 2, run_bytes: 24, pitch: 24, needed_pitch: 32 });

        let [whole] = &cut(Matmul { scales: Scales::PaddedBlocks, ..BLOCKS }, 72).unwrap()[..] else {
            panic!()
        };
        assert!(whole.extents.iter().all(|it| it.pitch == it.needed_pitch));
        assert!(cut(BLOCKS, 3).is_err() && cut(Matmul { accumulate: true, ..BLOCKS }, 70).is_err());
    }
}
