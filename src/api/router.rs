//! Chooses the handler for a method and a path.
//!
//! The first of these that fits wins, whatever the order of declaration:
//!
//! 1. a route or a mapping for exactly that path, found in one hash table;
//! 2. a route with parameters, found in a tree of segments, where at each step a literal is tried
//!    before `{name}`, and that before `{*name}`;
//! 3. the longest prefix mapping;
//! 4. an extension mapping.
//!
//! So for `/users/new`, `/users/new` beats `/users/{id}`, which beats `/{kind}/new`. A route for
//! another method is passed over. No look-up allocates, or takes longer for more routes.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;

// The app chooses the keys, so no client can make them collide.
use fnv::FnvHashMap as HashMap;
use http::Method;

use super::Handler;
use super::pattern::{UrlPattern, check_path, extension};

/// A route, or a servlet mapping if it has no method.
pub(super) struct Declaration {
    pub method: Option<Method>,
    pub pattern: String,
    pub handler: Box<dyn Handler>,
    pub at: &'static Location<'static>,
}

/// The declaration that a request goes to.
#[derive(Clone, Copy)]
pub(super) struct RouteMatch {
    pub target: usize,
    /// Where the servlet path ends, if the mapping may leave some path info.
    pub servlet_length: Option<usize>,
}

#[derive(Default)]
pub(super) struct Router {
    targets: Vec<Declaration>,
    exact: HashMap<String, Endpoint>,
    tree: Node,
    prefixes: HashMap<String, Endpoint>,
    /// Bounds the search for a prefix, however long the path is.
    longest_prefix: usize,
    extensions: HashMap<String, Endpoint>,
    default: Endpoint,
}

/// The targets of one pattern: a mapping for all methods, or a route for each.
type Endpoint = Vec<(Option<Method>, usize)>;

#[derive(Default)]
struct Node {
    here: Endpoint,
    literals: HashMap<String, Node>,
    parameter: Option<Box<Node>>,
    rest: Endpoint,
}

enum Segment<'a> {
    Literal(&'a str),
    Parameter(&'a str),
    Rest(&'a str),
}

impl Router {
    /// Builds the tables, or says which declarations are at fault.
    pub fn new(declarations: Vec<Declaration>) -> Result<Self, String> {
        let mut router = Self::default();
        for (target, declared) in declarations.iter().enumerate() {
            let endpoint = router.endpoint(declared).map_err(|why| format!("{declared} {why}"))?;
            let method = &declared.method;
            let overlaps =
                |other: &Option<_>| other == method || other.is_none() || method.is_none();
            if let Some((_, earlier)) = endpoint.iter().find(|(other, _)| overlaps(other)) {
                return Err(format!("{declared} conflicts with {}", declarations[*earlier]));
            }
            endpoint.push((method.clone(), target));
        }
        router.targets = declarations;
        Ok(router)
    }

    fn endpoint(&mut self, declared: &Declaration) -> Result<&mut Endpoint, &'static str> {
        let pattern = declared.pattern.as_str();
        if declared.method.is_none() {
            return Ok(match UrlPattern::parse(pattern)? {
                UrlPattern::Exact(path) => self.exact.entry(path).or_default(),
                UrlPattern::Prefix(prefix) => {
                    self.longest_prefix = self.longest_prefix.max(prefix.len());
                    self.prefixes.entry(prefix).or_default()
                }
                UrlPattern::Extension(extension) => self.extensions.entry(extension).or_default(),
                UrlPattern::Default => &mut self.default,
            });
        }
        check_route(pattern)?;
        if !pattern.contains('{') {
            return Ok(self.exact.entry(pattern.to_owned()).or_default());
        }
        let mut node = &mut self.tree;
        for segment in segments(pattern) {
            node = match segment {
                Segment::Literal(name) => node.literals.entry(name.to_owned()).or_default(),
                Segment::Parameter(_) => node.parameter.get_or_insert_default(),
                Segment::Rest(_) => return Ok(&mut node.rest),
            };
        }
        Ok(&mut node.here)
    }

    /// The route or mapping, other than the default, for this request.
    pub fn find(&self, method: &Method, path: &str) -> Option<RouteMatch> {
        self.search(path, &mut |endpoint, servlet_length| {
            let target = |wanted: &Method| {
                endpoint.iter().find(|(method, _)| method.as_ref().is_none_or(|m| m == wanted))
            };
            let as_get = || target(&Method::GET).filter(|_| method == Method::HEAD);
            Some(RouteMatch { target: target(method).or_else(as_get)?.1, servlet_length })
        })
    }

    /// The mapping of `/`.
    pub fn fallback(&self) -> Option<RouteMatch> {
        Some(RouteMatch { target: self.default.first()?.1, servlet_length: None })
    }

    /// Whether [`find`](Self::find) would succeed for some method.
    pub fn matches(&self, path: &str) -> bool {
        self.search(path, &mut |endpoint, _| endpoint.first().map(drop)).is_some()
    }

    /// The methods that have a route at this path.
    pub fn methods(&self, path: &str) -> BTreeSet<&str> {
        let mut methods = BTreeSet::new();
        self.search(path, &mut |endpoint, _| {
            methods
                .extend(endpoint.iter().filter_map(|(method, _)| Some(method.as_ref()?.as_str())));
            None::<()>
        });
        methods
    }

    pub fn target(&self, target: usize) -> &Declaration {
        &self.targets[target]
    }

    /// Each target's pattern, in order. The mapping `""` is shown as the path that it matches.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|it| if it.pattern.is_empty() { "/" } else { &it.pattern })
    }

    /// Offers each endpoint that matches `path`, best first, until `accept` takes one.
    fn search<'r, T>(
        &'r self,
        path: &str,
        accept: &mut impl FnMut(&'r Endpoint, Option<usize>) -> Option<T>,
    ) -> Option<T> {
        let root_mapping = |endpoint: &Endpoint| path == "/" && endpoint[0].0.is_none();
        (self.exact.get(path))
            .and_then(|endpoint| accept(endpoint, root_mapping(endpoint).then_some(0)))
            .or_else(|| self.tree.search(path.get(1..), &mut |endpoint| accept(endpoint, None)))
            .or_else(|| {
                let slashes = path.rmatch_indices('/').map(|(at, _)| at);
                (std::iter::once(path.len()).chain(slashes))
                    .filter(|&end| end <= self.longest_prefix)
                    .find_map(|end| accept(self.prefixes.get(&path[..end])?, Some(end)))
            })
            .or_else(|| accept(self.extensions.get(extension(path)?)?, None))
    }
}

impl Node {
    /// `path` is what follows this node's slash, or `None` if the path ends here.
    fn search<'r, T>(
        &'r self,
        path: Option<&str>,
        accept: &mut impl FnMut(&'r Endpoint) -> Option<T>,
    ) -> Option<T> {
        let Some(path) = path else { return accept(&self.here) };
        let (name, rest) = path.split_once('/').map_or((path, None), |(a, b)| (a, Some(b)));
        (self.literals.get(name))
            .and_then(|node| node.search(rest, accept))
            .or_else(|| self.parameter.as_ref().filter(|_| !name.is_empty())?.search(rest, accept))
            .or_else(|| accept(&self.rest))
    }
}

impl Declaration {
    /// The part of `path`, which this route matched, that stands where the parameter does.
    pub fn param<'p>(&self, wanted: &str, path: &'p str) -> Option<&'p str> {
        segments(&self.pattern).zip(1..).find_map(|(segment, position)| match segment {
            Segment::Parameter(name) if name == wanted => path.split('/').nth(position),
            Segment::Rest(name) if name == wanted => path.splitn(position + 1, '/').nth(position),
            _ => None,
        })
    }
}

impl fmt::Display for Declaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.method {
            Some(method) => write!(f, "the route `{method} {}` at {}", self.pattern, self.at),
            None => write!(f, "the mapping `{}` at {}", self.pattern, self.at),
        }
    }
}

fn segments(pattern: &str) -> impl Iterator<Item = Segment<'_>> {
    pattern.split('/').skip(1).map(|text| {
        match text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
            Some(name) => name.strip_prefix('*').map_or(Segment::Parameter(name), Segment::Rest),
            None => Segment::Literal(text),
        }
    })
}

fn check_route(pattern: &str) -> Result<(), &'static str> {
    check_path(pattern)?;
    let mut names = BTreeSet::new();
    let mut segments = segments(pattern).peekable();
    while let Some(segment) = segments.next() {
        match segment {
            Segment::Literal(text) if text.contains(['{', '}']) => {
                return Err("has a {parameter} that is not a whole segment");
            }
            Segment::Literal(text) if text.starts_with([':', '*']) => {
                return Err("must write a parameter as {name}, and the rest of a path as {*name}");
            }
            Segment::Literal(_) => {}
            Segment::Rest(_) if segments.peek().is_some() => {
                return Err("has something after its {*parameter}");
            }
            Segment::Parameter(name) | Segment::Rest(name) => {
                let is_word = name.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'));
                if name.is_empty() || !is_word || !names.insert(name) {
                    return Err("needs a different plain name for each {parameter}");
                }
            }
        }
    }
    Ok(())
}
