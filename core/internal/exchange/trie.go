package exchange

import "strings"

// A trie holds a topic exchange's bindings by the words of their keys.
type trie struct {
	children map[string]*trie
	bindings set[*Binding]
	hash     bool // it stands for #, and so takes any further words too
}

// words returns those of a key. The empty key has none.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func (t *trie) add(b *Binding) {
	for _, word := range words(b.Key) {
		if t.children == nil {
			t.children = make(map[string]*trie)
		}
		if t.children[word] == nil {
			t.children[word] = &trie{hash: word == "#"}
		}
		t = t.children[word]
	}
	t.bindings.add(b)
}

func (t *trie) remove(b *Binding) { t.removeAt(words(b.Key), b) }

func (t *trie) removeAt(path []string, b *Binding) {
	if len(path) == 0 {
		t.bindings.remove(b)
		return
	}
	child := t.children[path[0]]
	child.removeAt(path[1:], b)
	if len(child.children)+len(child.bindings.items) == 0 {
		delete(t.children, path[0])
	}
}

func (t *trie) match(s *Search) {
	for _, key := range s.keys {
		t.matchKey(s, key)
	}
}

// matchKey advances all the nodes that fit the key so far together, one word at a
// time. Trying them one after the other would take exponential time for several #.
func (t *trie) matchKey(s *Search, key string) {
	now, next := &s.nodes[0], &s.nodes[1]
	t.enter(now)
	for more := key != ""; more && len(now.items) > 0; {
		var word string
		word, key, more = strings.Cut(key, ".")
		for _, n := range now.items {
			if n.hash {
				n.enter(next)
			}
			n.children["*"].enter(next)
			n.children[word].enter(next)
		}
		now.clear()
		now, next = next, now
	}
	for _, n := range now.items {
		s.followAll(n.bindings.items)
	}
	now.clear()
}

// enter adds t, which may be nil, and each # that follows it, since that may stand for no word.
func (t *trie) enter(nodes *set[*trie]) {
	for t != nil && nodes.add(t) {
		t = t.children["#"]
	}
}
