//! Kubernetes quantities, as far as node limits need them.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

const SUFFIXES: [(&str, f64); 9] = [
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

fn amount(quantity: &Quantity) -> Option<f64> {
    let text = quantity.0.as_str();
    let suffixed = SUFFIXES.iter().find_map(|(suffix, scale)| Some((text.strip_suffix(suffix)?, *scale)));
    let (number, scale) = suffixed.unwrap_or((text, 1.0));
    number.parse::<f64>().ok().map(|number| number * scale).filter(|amount| (0.0..1e15).contains(amount))
}

pub fn millis(quantity: &Quantity) -> Option<u64> {
    amount(quantity).map(|amount| (amount * 1000.0).round() as u64)
}

pub fn bytes(quantity: &Quantity) -> Option<u64> {
    amount(quantity).map(|amount| amount.round() as u64)
}

pub fn show_bytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}
