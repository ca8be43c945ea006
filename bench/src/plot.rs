//! The comparisons with peers, as pairs of bars.

use crate::report::{Row, Series, figure};

const WIDTH: usize = 760;
const BARS_START: usize = 170;
const LONGEST_BAR: f64 = 470.0;
const ROW_HEIGHT: usize = 66;

pub fn svg(rows: &[Row]) -> String {
    let pairs: Vec<_> = rows
        .iter()
        .filter(|row| row.is_beside_a_peer && !matches!(row.target, crate::report::Target::None))
        .filter_map(|row| Some((row, row.beside.as_ref()?)))
        .collect();
    let height = pairs.len() * ROW_HEIGHT + 16;
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' \
         font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n"
    );
    for (index, (row, peer)) in pairs.into_iter().enumerate() {
        let top = index * ROW_HEIGHT + 22;
        let better = if row.unit.ends_with("/s") { "more" } else { "less" };
        let title = row.work.replace('`', "");
        svg += &format!(
            "<text x='10' y='{top}' font-weight='bold'>{title} ({better} is better)</text>\n"
        );
        let scale = LONGEST_BAR / row.ours.median().max(peer.median());
        let bar = |series: &Series, y: usize, colour: &str| {
            let length = (series.median() * scale).max(1.0) as usize;
            format!(
                "<text x='{}' y='{}' text-anchor='end'>{}</text>\
                 <rect x='{BARS_START}' y='{y}' width='{length}' height='15' fill='{colour}'/>\
                 <text x='{}' y='{1}'>{} {}</text>\n",
                BARS_START - 8,
                y + 12,
                series.name.replace('`', ""),
                BARS_START + length + 6,
                figure(series.median()),
                row.unit,
            )
        };
        svg += &(bar(&row.ours, top + 7, "#1f6feb") + &bar(peer, top + 25, "#9aa4af"));
    }
    svg + "</svg>\n"
}
