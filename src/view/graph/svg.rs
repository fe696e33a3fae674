//! Draws the graph. A page that holds it can recolour it by its classes.

use super::layout::GraphLayout;
use super::{Graph, Shade, caption, shade_of};

const NODE_HEIGHT: f64 = 46.0;
const GAP: f64 = 44.0;
const MARGIN: f64 = 8.0;
const PADDING: f64 = 12.0;
/// Generous for the usual sans-serif fonts, since text can't be measured here.
const NAME_ADVANCE: f64 = 9.2;
const CAPTION_ADVANCE: f64 = 6.5;
const ARROW: &str = r##"<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto">
<path d="M0 0L8 4L0 8z" fill="#7d8590"/></marker>"##;

impl Graph {
    pub fn svg(&self) -> String {
        let layout = GraphLayout::new(self.steps.len(), &self.edges, NODE_HEIGHT + 16.0, 16.0);
        let mut widths = vec![0.0_f64; layout.points.iter().map(|point| point.column + 1).max().unwrap_or(0)];
        for (step, point) in self.steps.iter().zip(&layout.points) {
            let text = (step.name.len() as f64 * NAME_ADVANCE).max(caption(step).len() as f64 * CAPTION_ADVANCE);
            widths[point.column] = widths[point.column].max((text + 2.0 * PADDING).ceil());
        }
        let mut edge = MARGIN;
        let mut spans = Vec::new();
        for width in widths {
            spans.push((edge, edge + width));
            edge += width + GAP;
        }
        let (width, height) = ((edge - GAP + MARGIN).max(1.0), layout.height.ceil().max(1.0));
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"
 viewBox="0 0 {width} {height}" font-family="sans-serif" text-anchor="middle">{ARROW}"#
        );
        for route in &layout.routes {
            let mut path = String::new();
            for pair in route.windows(2) {
                let [from, to] = [pair[0], pair[1]].map(|index| &layout.points[index]);
                let (x, end) = (spans[from.column].1, spans[to.column].0);
                let (y, end_y, pull) = (from.y.round(), to.y.round(), GAP / 2.0);
                let start = if path.is_empty() { 'M' } else { 'L' };
                path += &format!("{start}{x} {y}C{} {y} {} {end_y} {end} {end_y}", x + pull, end - pull);
            }
            svg += &format!(
                r##"{}<path d="{path}" fill="none" stroke="#7d8590" stroke-width="1.3" marker-end="url(#arrow)"/>"##,
                '\n'
            );
        }
        for (step, point) in self.steps.iter().zip(&layout.points) {
            let ((left, right), top) = (spans[point.column], (point.y - NODE_HEIGHT / 2.0).round());
            let (Shade { name: class, fill, stroke }, width) = (shade_of(step), right - left);
            let (name, caption, middle) = (&step.name, caption(step), width / 2.0);
            svg += &format!(
                r##"
<g class="{class}" transform="translate({left} {top})" fill="#1f2328">
<rect width="{width}" height="{NODE_HEIGHT}" rx="7" fill="{fill}" stroke="{stroke}"/>
<text x="{middle}" y="19" font-size="14" font-weight="bold">{name}</text>
<text x="{middle}" y="36" font-size="11">{caption}</text></g>"##
            );
        }
        svg + "\n</svg>\n"
    }
}
