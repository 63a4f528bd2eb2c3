package stanza

import (
	"slices"
	"strconv"

	"bridge/internal/xmlstream"
)

// PagingSpace is the namespace of XEP-0059.
const PagingSpace = "http://jabber.org/protocol/rsm"

// MaxPage is the most items on a page.
const MaxPage = 1000

// A Page is the part of a list that a request has asked for, as in XEP-0059.
type Page struct {
	Items    []xmlstream.XML
	Set      xmlstream.XML // says where the page lies
	Complete bool          // nothing is left in the direction of paging

	partial bool
}

// A Listing is a list that can be paged.
type Listing struct {
	IDs    []string
	Render func(index int) xmlstream.XML
	Budget int  // in bytes; a page has at least one item all the same
	Sorted bool // by id, so a cursor need not be in the list any more
	// Excerpt says that IDs are only those next to the request's Cursor, of a list that is too long to count.
	Excerpt bool
}

// Cursor returns the id from which a request pages, or "" for an end of the list, and its direction.
func Cursor(request *xmlstream.Element) (id string, backwards bool) {
	set := request.Find(PagingSpace, "set")
	if before := set.Child("before"); before != nil {
		return before.Text(), true
	}
	return set.Child("after").Text(), false
}

// Page returns the page that the <set/> in request asks for, or else the first.
func (l Listing) Page(request *xmlstream.Element) (Page, error) {
	set := request.Find(PagingSpace, "set")
	size, err := count(set.Child("max"), MaxPage)
	if err != nil {
		return Page{}, err
	}
	from, to, err := l.bounds(set)
	if err != nil {
		return Page{}, err
	}
	backwards := set.Child("before") != nil
	var page Page
	for spent := 0; len(page.Items) < min(size, MaxPage, to-from); {
		index := from + len(page.Items)
		if backwards {
			index = to - 1 - len(page.Items)
		}
		item := l.Render(index)
		spent += len(item)
		if spent > l.Budget && len(page.Items) > 0 {
			break
		}
		page.Items = append(page.Items, item)
	}
	n := len(page.Items)
	page.Complete, page.partial = n >= to-from, set != nil || n < len(l.IDs)
	if backwards {
		slices.Reverse(page.Items)
		from = to - n
	}
	if l.Excerpt {
		if n > 0 {
			page.Set = xmlstream.Format("<first>%s</first><last>%s</last>", l.IDs[from], l.IDs[from+n-1])
		}
		page.Set, page.partial, page.Complete = xmlstream.Format("<set xmlns='"+PagingSpace+"'>%s</set>", page.Set), true, n == 0
		return page, nil
	}
	if n > 0 {
		page.Set = xmlstream.Format("<first index='%d'>%s</first><last>%s</last>", from, l.IDs[from], l.IDs[from+n-1])
	}
	page.Set = xmlstream.Format("<set xmlns='"+PagingSpace+"'>%s<count>%d</count></set>", page.Set, len(l.IDs))
	return page, nil
}

// SetIfPaged returns Set, unless nobody asked for paging and none was needed.
func (p Page) SetIfPaged() xmlstream.XML {
	if !p.partial {
		return ""
	}
	return p.Set
}

func (l Listing) bounds(set *xmlstream.Element) (from, to int, err error) {
	to = len(l.IDs)
	if l.Excerpt {
		if set.Child("index") != nil || set.Child("after") != nil && set.Child("before") != nil {
			err = Errorf(NotImplemented, "a list this long is paged by either after or before")
		}
		return 0, to, err
	}
	if from, err = count(set.Child("index"), 0); err != nil {
		return 0, 0, err
	}
	if id := set.Child("after").Text(); id != "" {
		from, err = l.locate(id)
		if from < len(l.IDs) && err == nil && l.IDs[from] == id {
			from++
		}
	}
	if id := set.Child("before").Text(); id != "" && err == nil {
		to, err = l.locate(id)
	}
	return min(from, to), to, err
}

func (l Listing) locate(id string) (int, error) {
	if l.Sorted {
		index, _ := slices.BinarySearch(l.IDs, id)
		return index, nil
	}
	if index := slices.Index(l.IDs, id); index >= 0 {
		return index, nil
	}
	return 0, Errorf(ItemNotFound, "%.80q is not in the list any more", id)
}

func count(e *xmlstream.Element, fallback int) (int, error) {
	if e == nil {
		return fallback, nil
	}
	return ParseCount(e.Name, e.Text(), fallback)
}

// ParseCount reads a number that is not negative, or returns fallback for no text.
func ParseCount(name, text string, fallback int) (int, error) {
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, Errorf(BadRequest, "%s must be a whole number, not %.40q", name, text)
	}
	return int(n), nil
}
