//! Places a graph's nodes in columns, so that edges lead right and seldom cross.

const SWEEPS: usize = 8;
/// More bends than this are not worth their time: further long edges are drawn straight.
const MOST_BENDS: usize = 20_000;

/// A node, or a point where a long edge passes through a column.
#[derive(Clone, Default)]
pub struct Point {
    pub column: usize,
    /// The position of its middle.
    pub y: f64,
    height: f64,
    left: Vec<usize>,
    right: Vec<usize>,
}

pub struct GraphLayout {
    /// The graph's own nodes come first.
    pub points: Vec<Point>,
    /// For each edge, its points from start to end.
    pub routes: Vec<Vec<usize>>,
    pub height: f64,
}

/// The column of each step. Steps can form a cycle though their tasks don't. An edge that closes one leads left.
fn columns_of(count: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut graph = petgraph::graph::DiGraph::<(), ()>::new();
    let nodes: Vec<_> = (0..count).map(|_| graph.add_node(())).collect();
    graph.extend_with_edges(edges.iter().map(|(from, to)| (nodes[*from], nodes[*to])));
    let order: Vec<_> = petgraph::algo::kosaraju_scc(&graph).into_iter().rev().flatten().collect();
    let mut columns: Vec<Option<usize>> = vec![None; count];
    for node in &order {
        let before = graph.neighbors_directed(*node, petgraph::Incoming).filter_map(|before| columns[before.index()]);
        columns[node.index()] = Some(before.max().map_or(0, |column| column + 1));
    }
    // A step that needs nothing sits just before its first user.
    for node in graph.externals(petgraph::Incoming) {
        let first_use = graph.neighbors(node).filter_map(|after| columns[after.index()]).min();
        columns[node.index()] = Some(first_use.map_or(0, |column| column.saturating_sub(1)));
    }
    columns.into_iter().flatten().collect()
}

impl GraphLayout {
    /// The heights include the gaps between neighbours.
    pub fn new(count: usize, edges: &[(usize, usize)], node_height: f64, bend_height: f64) -> Self {
        let node = |column| Point { column, height: node_height, ..Point::default() };
        let mut points: Vec<Point> = columns_of(count, edges).into_iter().map(node).collect();
        let mut routes = Vec::new();
        for (from, to) in edges {
            let mut route = vec![*from];
            let room = (count + MOST_BENDS).saturating_sub(points.len());
            for column in (points[*from].column + 1..points[*to].column).take(room) {
                route.push(points.len());
                points.push(Point { column, height: bend_height, ..Point::default() });
            }
            route.push(*to);
            for pair in route.windows(2) {
                points[pair[0]].right.push(pair[1]);
                points[pair[1]].left.push(pair[0]);
            }
            routes.push(route);
        }
        let mut layout = Self { points, routes, height: 0.0 };
        layout.untangle();
        layout
    }

    /// Sorts each column by where its points' neighbours are, from the left and from the right in turn.
    fn untangle(&mut self) {
        let mut columns = vec![Vec::new(); self.points.iter().map(|point| point.column + 1).max().unwrap_or(0)];
        self.points.iter().enumerate().for_each(|(index, point)| columns[point.column].push(index));
        columns.iter().for_each(|column| self.stack(column));
        for sweep in 0..=SWEEPS {
            for column in &mut columns {
                for index in column.iter() {
                    let point = &self.points[*index];
                    let neighbours = if sweep % 2 == 0 { &point.left } else { &point.right };
                    if !neighbours.is_empty() {
                        let sum: f64 = neighbours.iter().map(|neighbour| self.points[*neighbour].y).sum();
                        self.points[*index].y = sum / neighbours.len() as f64;
                    }
                }
                column.sort_by(|a, b| self.points[*a].y.total_cmp(&self.points[*b].y));
                self.stack(column);
            }
            columns.reverse();
        }
        let top = self.points.iter().map(|point| point.y - point.height / 2.0).fold(f64::MAX, f64::min);
        self.points.iter_mut().for_each(|point| point.y -= top);
        self.height = self.points.iter().map(|point| point.y + point.height / 2.0).fold(0.0, f64::max);
    }

    /// Pushes a column's points apart, and leaves their mean where it was.
    fn stack(&mut self, column: &[usize]) {
        let (mut bottom, mut pushed) = (f64::MIN, 0.0);
        for index in column {
            let point = &mut self.points[*index];
            let y = point.y.max(bottom + point.height / 2.0);
            pushed += y - point.y;
            (point.y, bottom) = (y, y + point.height / 2.0);
        }
        column.iter().for_each(|index| self.points[*index].y -= pushed / column.len() as f64);
    }
}
