//! Delay against rate, as SVG.

const STEP: f64 = 250_000.0;
const LEFT: f64 = 60.0;
const WIDTH: f64 = 540.0;
const BOTTOM: f64 = 320.0;
const DECADE: f64 = 100.0;

pub struct Mark {
    pub size: usize,
    pub rate: f64,
    pub delay_ms: f64,
}

pub fn svg(marks: &[Mark]) -> String {
    let steps = marks
        .iter()
        .map(|mark| (mark.rate / STEP) as u32 + 1)
        .max()
        .unwrap();
    let x = |rate: f64| (LEFT + rate / STEP / f64::from(steps) * WIDTH).round();
    let y = |delay_ms: f64| (BOTTOM - delay_ms.clamp(1.0, 1000.0).log10() * DECADE).round();
    let text = |x: f64, y: f64, text: &str| format!(r#"<text x="{x}" y="{y}">{text}</text>"#);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 370" font-family="sans-serif" font-size="12" text-anchor="middle">"#.into(),
        r#"<rect width="640" height="370" fill="white"/>"#.into(),
        text(LEFT + WIDTH / 2.0, 360.0, "Top rate, in millions of points a second. Labels are batch sizes."),
        r#"<text transform="translate(16 170) rotate(-90)">p99 delay at 20,000 points/s, in ms</text>"#.into(),
    ];
    for delay_ms in [1.0, 10.0, 100.0, 1000.0] {
        parts.push(format!(
            r##"<path d="M{LEFT} {}h{WIDTH}" stroke="#ddd"/>"##,
            y(delay_ms)
        ));
        parts.push(text(LEFT - 20.0, y(delay_ms) + 4.0, &delay_ms.to_string()));
    }
    for rate in (0..=steps).map(|step| f64::from(step) * STEP) {
        parts.push(text(x(rate), BOTTOM + 18.0, &(rate / 1e6).to_string()));
    }
    for mark in marks {
        let (x, y) = (x(mark.rate), y(mark.delay_ms));
        parts.push(format!(
            r##"<circle cx="{x}" cy="{y}" r="4" fill="#1f6feb"/>"##
        ));
        parts.push(text(x + 20.0, y + 4.0, &mark.size.to_string()));
    }
    parts.join("\n") + "\n</svg>\n"
}
