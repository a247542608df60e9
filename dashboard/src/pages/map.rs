//! Bundles against clusters.

use std::collections::BTreeSet;

use fleet_crds::Key;
use fleet_explain::words::{counted, number};
use fleet_explain::{Kind, Verdict};
use maud::{Markup, html};

use crate::address::{self, Filters};
use crate::grid::{Cell, Grid, Row};
use crate::parts::frame::Page;
use crate::parts::{View, badge, legend, removal_badge};

const COLUMNS: usize = 52;
/// Up to this many columns, a cell has room for its verdict in words.
const ROOMY_COLUMNS: usize = 7;
const MOST_ROWS: usize = 60;
/// Rows are cut so that their markup stays within this, however long the names are.
const TABLE_BYTES: usize = 400_000;
const CELL_MARKUP_BYTES: usize = 110;
const LABELS_OFFERED: usize = 200;

pub fn page(view: &View<'_>) -> Page {
    let filters = view.filters;
    let grid = Grid::new(view.snapshot, filters);
    let mut columns: Vec<(usize, &Key)> = grid.bundles.iter().copied().enumerate().collect();
    if columns.len() > ROOMY_COLUMNS {
        // What is wrong belongs on the first page, and within the width of a phone.
        columns.sort_by_cached_key(|(column, _)| {
            // An offline cluster has the same to say of every bundle.
            let verdicts = grid.rows.iter().filter_map(|row| row.cell(*column)).map(|cell| cell.verdict);
            std::cmp::Reverse(verdicts.filter(|verdict| *verdict != Verdict::Offline).max())
        });
    }
    let (columns, column_pager) = view.paged(&columns, COLUMNS, "bundles", |filters| &mut filters.columns);
    let length = |key: &Key| key.namespace.len() + key.name.len();
    let longest_cluster = view.snapshot.clusters.keys().map(length).max().unwrap_or(0);
    let row_bytes: usize = columns.iter().map(|(_, bundle)| CELL_MARKUP_BYTES + length(bundle) + longest_cluster).sum();
    let fitting = (TABLE_BYTES / (row_bytes + 1200)).clamp(1, MOST_ROWS);
    let (rows, row_pager) = view.paged(&grid.rows, fitting, "rows", |filters| &mut filters.page);

    let body = html! {
        header.heading { div.title { h1 { "Fleet map" } (legend(&grid.cells)) } (view.filter_form("Cluster or label", controls(view))) }
        div {
            (view.forbidden_kinds(&[Kind::Bundle, Kind::Cluster]))
            @if !filters.like.is_empty() {
                p.notice {
                    "The clusters that look like " (filters.like) ". "
                    a href=(Filters { like: String::new(), page: 1, ..filters.clone() }.query()) { "Show the whole map" }
                }
            }
        }
        @if rows.is_empty() || columns.is_empty() { p.card.empty { "Nothing matches." } } @else { (table(view, &grid, columns, rows)) }
        (row_pager)
        (column_pager)
    };
    Page { title: "Fleet map".into(), tab: "/map", body }
}

fn controls(view: &View<'_>) -> Markup {
    let labels = view.snapshot.clusters.values().filter_map(|cluster| cluster.metadata.labels.as_ref());
    let names: BTreeSet<_> = labels.flat_map(|labels| labels.keys()).collect();
    html! {
        input type="search" name="bundle" value=(view.filters.bundle) placeholder="Bundle" aria-label="Bundle name or label" autocomplete="off";
        select name="group" aria-label="Group by label" {
            option value="" { "No grouping" }
            @for name in names.into_iter().take(LABELS_OFFERED) {
                option value=(name) selected[*name == view.filters.group] { "Group by " (name) }
            }
        }
    }
}

fn table(view: &View<'_>, grid: &Grid<'_>, columns: &[(usize, &Key)], rows: &[Row<'_>]) -> Markup {
    let label = &view.filters.group;
    let dense = columns.len() > ROOMY_COLUMNS;
    html! {
        div.card.scroll tabindex="0" role="region" aria-label="Clusters in rows, bundles in columns" {
            table.map.dense[dense] {
                thead { tr { th scope="col" { span.unseen { "Cluster" } } @for (column, bundle) in columns { (column_heading(view, grid, *column, bundle)) } } }
                @for group in rows.chunk_by(|a, b| a.group == b.group) {
                    tbody {
                        @let totals = group.first().and_then(|row| grid.groups.get_key_value(&row.group));
                        @if !label.is_empty() && let Some((value, clusters)) = totals {
                            tr.group { th scope="rowgroup" colspan=(columns.len() + 1) {
                                @if let Some(value) = value { (label) "=" (value) } @else { "without " (label) }
                                span.muted { " · " (number(clusters.ready())) " of " (counted(clusters.total(), "cluster")) " ready" }
                            } }
                        }
                        @for row in group { (line(view, row, columns, dense)) }
                    }
                }
            }
        }
    }
}

fn column_heading(view: &View<'_>, grid: &Grid<'_>, column: usize, bundle: &Key) -> Markup {
    let is_to_be_removed = grid.rows.iter().filter_map(|row| row.cell(column)).any(|cell| cell.is_to_be_removed);
    html! { th scope="col" { (view.link(Kind::Bundle, bundle)) @if is_to_be_removed { " " (removal_badge()) } } }
}

fn line(view: &View<'_>, row: &Row<'_>, columns: &[(usize, &Key)], dense: bool) -> Markup {
    let Some((first, others)) = row.clusters.split_first() else { return html! {} };
    // A cluster may lack its agent, or fail in a bundle that this page leaves out.
    let worst_cell = columns.iter().filter_map(|(column, _)| row.cell(*column)).map(|cell| cell.verdict).max();
    let is_told_by_cells = row.looks.verdict == worst_cell.unwrap_or_default();
    html! {
        tr {
            th scope="row" {
                (view.link(Kind::Cluster, first))
                @if !others.is_empty() {
                    " " a.alike href=(Filters { like: first.to_string(), page: 1, ..view.filters.clone() }.query()) { "+" (number(others.len())) " alike" }
                }
                @if !is_told_by_cells { " " (badge(row.looks.verdict)) }
                @if row.looks.is_paused { " " (badge(Verdict::Paused)) }
            }
            @for (column, bundle) in columns {
                td { (cell(row.cell(*column), &address::of_deployment(bundle, first), dense)) }
            }
        }
    }
}

/// Among thousands of cells, the Tab key stops only at those that are not Ready.
fn cell(cell: Option<Cell>, address: &str, dense: bool) -> Markup {
    let Some(Cell { verdict, is_to_be_removed }) = cell else {
        return html! { a.absent href=(address) title="Why not here?" tabindex=[dense.then_some("-1")] {} };
    };
    let is_skipped = dense && verdict == Verdict::Ready;
    let leaving = if is_to_be_removed { " leaving" } else { "" };
    html! {
        a class={ "mark " (verdict.word()) (leaving) } href=(address) title=[dense.then_some(verdict)] tabindex=[is_skipped.then_some("-1")] {
            @if !dense { (verdict) }
        }
    }
}
