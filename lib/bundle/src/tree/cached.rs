//! Lists each folder once, however many bundles are read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use super::{Entry, Tree};

/// Each bundle is found by way of the folders above it. In a repository of a thousand, listing those anew for each
/// would take longer than reading them all.
pub struct CachedTree<'a> {
    tree: &'a dyn Tree,
    listings: RefCell<HashMap<String, Rc<[Entry]>>>,
}

impl<'a> CachedTree<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self { tree, listings: RefCell::default() }
    }
}

impl Tree for CachedTree<'_> {
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        self.tree.list(folder)
    }

    fn sorted_list(&self, folder: &str) -> io::Result<Rc<[Entry]>> {
        if let Some(listing) = self.listings.borrow().get(folder) {
            return Ok(listing.clone());
        }
        let listing = self.tree.sorted_list(folder)?;
        self.listings.borrow_mut().insert(folder.to_owned(), listing.clone());
        Ok(listing)
    }

    fn read(&self, file: &str, limit: u64) -> io::Result<Vec<u8>> {
        self.tree.read(file, limit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryTree;

    #[test]
    fn readers_of_one_tree_share_its_listings() {
        let files = MemoryTree::new([("b/a.yaml", ""), ("a/a.yaml", "")]);
        let tree = CachedTree::new(&files);
        let [first, second] = [(); 2].map(|()| CachedTree::new(&tree).sorted_list("").unwrap());
        assert!(Rc::ptr_eq(&first, &second));
        assert_eq!([&first[0].name, &first[1].name], ["a", "b"]);
    }
}
