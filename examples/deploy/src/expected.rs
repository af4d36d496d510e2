//! The three ops on the CPU, to check the GPU's outputs against.

pub fn transpose(input: &[f32], rows: usize, cols: usize) -> Vec<f32> {
    (0..rows * cols).map(|i| input[i % rows * cols + i / rows]).collect()
}

pub fn rms_norm(x: &[f32], weight: &[f32], eps: f32) -> Vec<f32> {
    let normalise = |row: &[f32]| {
        let scale = (row.iter().map(|x| x * x).sum::<f32>() / row.len() as f32 + eps).sqrt().recip();
        row.iter().zip(weight).map(|(x, weight)| x * scale * weight).collect::<Vec<_>>()
    };
    x.chunks(weight.len()).flat_map(normalise).collect()
}

pub fn conv2d(input: &[f32], filter: &[f32], height: usize, width: usize) -> Vec<f32> {
    let at = |y: usize, x: usize| {
        (0..49).map(|tap| input[(y + tap / 7) * (width + 6) + x + tap % 7] * filter[tap]).sum()
    };
    (0..height * width).map(|i| at(i / width, i % width)).collect()
}
