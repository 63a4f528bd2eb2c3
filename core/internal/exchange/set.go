package exchange

import "slices"

// scanItems is how many items a set searches one by one, before it makes a map.
const scanItems = 16

// A set is quick to visit, and takes little memory while it is small. The zero set is empty.
type set[T comparable] struct {
	items  []T
	places map[T]int // in items; nil while they are few
}

func (s *set[T]) find(item T) (place int, found bool) {
	if s.places != nil {
		place, found = s.places[item]
		return place, found
	}
	place = slices.Index(s.items, item)
	return place, place >= 0
}

// add reports whether item is new.
func (s *set[T]) add(item T) bool {
	if _, found := s.find(item); found {
		return false
	}
	if s.places == nil && len(s.items) == scanItems {
		s.places = make(map[T]int)
		for place, old := range s.items {
			s.places[old] = place
		}
	}
	if s.places != nil {
		s.places[item] = len(s.items)
	}
	s.items = append(s.items, item)
	return true
}

// remove takes out an item that is there, and puts the last one in its place.
func (s *set[T]) remove(item T) {
	place, _ := s.find(item)
	last := len(s.items) - 1
	s.items[place] = s.items[last]
	if s.places != nil {
		s.places[s.items[place]] = place
		delete(s.places, item)
	}
	s.items = slices.Delete(s.items, last, last+1)
}

func (s *set[T]) clear() {
	clear(s.items)
	s.items, s.places = s.items[:0], nil
}
