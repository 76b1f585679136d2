//! Graphviz.

use super::Export;
use crate::text::printable;

pub fn dot(export: &Export) -> String {
    let label = |text: &str| printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    let mut lines = vec!["rankdir=LR".to_owned(), "node [shape=box, style=rounded, fontname=Helvetica]".into()];
    for (index, group) in export.graph.groups.iter().enumerate() {
        lines.push(format!("task{index} [label=\"{}\"]", label(&group.name())));
        lines.extend(group.inputs.iter().map(|input| format!("task{input} -> task{index}")));
    }
    for (kind, things) in [("input", export.inputs()), ("result", export.results())] {
        for (index, thing) in things.iter().enumerate() {
            let shape = if thing.is_folder { "folder" } else { "note" };
            lines.push(format!("{kind}{index} [label=\"{}\", shape={shape}, style=solid]", label(&thing.name)));
            lines.extend(thing.groups.iter().map(|group| match kind {
                "input" => format!("input{index} -> task{group}"),
                _ => format!("task{group} -> result{index}"),
            }));
        }
    }
    format!("digraph lineage {{\n  {}\n}}\n", lines.join("\n  "))
}
