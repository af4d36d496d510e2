pub fn plain(out: &mut [f32], input: &[f32], rows: i32, cols: i32) {
    let (rows, cols) = (rows as usize, cols as usize);
    for (i, &value) in input.iter().enumerate() {
        out[i % cols * rows + i / cols] = value;
    }
}
