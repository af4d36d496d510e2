/// `out[c][r] = input[r][c]`, a tile at a time so that both sides stay in the cache.
pub fn transpose(out: &mut [f32], input: &[f32], rows: i32, cols: i32) {
    let (rows, cols) = (rows as usize, cols as usize);
    for top in (0..rows).step_by(TILE_ROWS) {
        let bottom = rows.min(top + TILE_ROWS);
        for left in (0..cols).step_by(TILE_COLS) {
            for col in left..cols.min(left + TILE_COLS) {
                for (slot, row) in out[col * rows..][top..bottom].iter_mut().zip(top..) {
                    *slot = input[row * cols + col];
                }
            }
        }
    }
}
