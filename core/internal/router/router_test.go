package router

import (
	"math"
	"slices"
	"strings"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/scan"
	"bridge/core/internal/subqueue"
	"bridge/core/operator"
)

// A queue is the least that a router needs. Its consumers are their names.
type queue struct {
	Router[string]
	waiting   subqueue.Set
	disk      map[uint64]*message.Message
	searching bool
	reads     int
}

func (q *queue) StartSearcher() { q.searching = true }

func (q *queue) PurgeAhead(p *scan.Purge, id uint64) bool {
	if !p.DryRun {
		q.waiting.Take(id)
	}
	return !p.DryRun
}

func (q *queue) join(k Member[string], name string, priority int) *Member[string] {
	k.Consumer = &name
	k.SetPriority(priority)
	q.Add(&k)
	return &k
}

// put adds a message for each letter, which is its body. A capital one is its group too.
func (q *queue) put(letters string, onDisk bool) {
	for letter := range strings.SplitSeq(letters, "") {
		m := &message.Message{ID: uint64(len(q.disk) + 1), Body: []byte(letter)}
		en := entrylist.Entry{ID: m.ID, Message: m}
		if strings.ToLower(letter) != letter {
			m.Group, en.Flags = letter, entrylist.Grouped
		}
		if onDisk {
			en.Message = nil
		} else {
			en.Group = GroupSlot(m)
		}
		q.disk[m.ID] = m
		q.Notice(q.waiting.PutReady(subqueue.Class{}, en), &en)
	}
}

func newQueue() *queue { return &queue{disk: make(map[uint64]*message.Message)} }

// dispatch returns who got what, in order, and does the searcher's work too.
func (q *queue) dispatch() string {
	got := q.offer()
	for q.searching {
		step := q.NextStep()
		if step == nil {
			q.searching = false
			break
		}
		for i := range step.Entries {
			step.Entries[i].Message = q.disk[step.Entries[i].ID]
			q.reads++
		}
		step.Judge()
		for more := true; more; got = append(got, q.offer()...) {
			more = q.Resume(step)
		}
	}
	return strings.Join(got, " ")
}

func (q *queue) offer() (got []string) {
	for k := q.Next(); k != nil && q.waiting.Ready() > 0; k = q.Next() {
		from, first, _ := q.First(q, k, &q.waiting, &Look{UpTo: math.MaxUint64, Budget: 100})
		switch {
		case k.Searching():
			q.Offered(k, CannotTake)
		case from == nil:
			q.Offered(k, WantsNone)
		default:
			q.waiting.TakeReady(from, first.ID)
			if first.Group != 0 {
				q.ClaimGroup(k, first.Group)
			}
			q.Offered(k, Took)
			got = append(got, *k.Consumer+string(q.disk[first.ID].Body))
		}
	}
	return got
}

func is(letter string) policy.Selector {
	return func(m *message.Message) bool { return string(m.Body) == letter }
}

func expect(t *testing.T, q *queue, want string) {
	t.Helper()
	if got := q.dispatch(); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMembersTakeTurnsAndAHigherPriorityGoesFirst(t *testing.T) {
	q := newQueue()
	q.join(Member[string]{}, "1", 0)
	q.join(Member[string]{}, "2", 0)
	q.put("abc", false)
	expect(t, q, "1a 2b 1c")
	q.join(Member[string]{}, "3", 1)
	q.put("de", false)
	expect(t, q, "3d 3e")
}

func TestGroupStaysWithItsMemberUntilThatLeaves(t *testing.T) {
	q := newQueue()
	first := q.join(Member[string]{}, "1", 0)
	q.join(Member[string]{}, "2", 0)
	q.put("AAb", false)
	expect(t, q, "1A 2b 1A")
	q.put("A", false)
	q.Offered(first, CannotTake)
	expect(t, q, "")
	q.Remove(first)
	expect(t, q, "2A")
}

func TestSelectorsShareOneReadFromDisk(t *testing.T) {
	q := newQueue()
	q.join(Member[string]{Selector: is("y")}, "1", 0)
	q.join(Member[string]{Selector: is("z")}, "2", 0)
	q.put("aaazy", true)
	expect(t, q, "1y 2z")
	if q.reads != 5 {
		t.Errorf("5 messages took %d reads", q.reads)
	}
}

func TestMemberGetsNothingThatAPurgeWillTake(t *testing.T) {
	q := newQueue()
	q.join(Member[string]{}, "1", 0)
	q.BeginPurge(&scan.Purge{Scope: operator.NewScope(3, nil, false), Match: is("x")})
	q.put("xaxx", false)
	expect(t, q, "1a 1x")

	counting := &scan.Purge{Scope: operator.NewScope(0, nil, true), Match: is("x")}
	q.BeginPurge(counting)
	q.put("axb", false)
	expect(t, q, "1a")
	q.EndPurge(counting)
	expect(t, q, "1x 1b")
}

func TestSoleMemberAdmitsNoOtherAndAnExclusiveOneLeads(t *testing.T) {
	q := newQueue()
	sole := q.join(Member[string]{Sole: true}, "1", 0)
	if q.Admits(new(Member[string])) {
		t.Error("a sole member admits another")
	}
	q.Remove(sole)
	q.join(Member[string]{}, "2", 9)
	q.join(Member[string]{Exclusive: true}, "3", 0)
	if q.Admits(sole) || *q.Head().Consumer != "3" {
		t.Errorf("it admits a sole member: %t, and is led by %s", q.Admits(sole), *q.Head().Consumer)
	}
}

func BenchmarkOffer(b *testing.B) {
	q := newQueue()
	for range 8 {
		q.join(Member[string]{}, "", 0)
	}
	q.put("a", false)
	look := Look{UpTo: math.MaxUint64}
	for b.Loop() {
		k := q.Next()
		q.First(q, k, &q.waiting, &look)
		q.Offered(k, Took)
	}
}

func TestEntryGoesDirectOnlyWhereNoSearchCouldDecideOtherwise(t *testing.T) {
	q := newQueue()
	picky := q.join(Member[string]{Selector: is("a")}, "1", 0)
	plain := q.join(Member[string]{}, "2", 0)
	q.Offered(picky, WantsNone)
	if k := q.Direct(subqueue.Class{}, new(entrylist.Entry), false); k != nil {
		t.Errorf("%s takes the turn of an idle member with a selector", *k.Consumer)
	}
	q.Offered(picky, Took)
	reserved := subqueue.Class{Rule: &policy.TopicRule{Rule: policy.Rule{Router: new(policy.Exclusive)}}}
	got := []*Member[string]{
		q.Direct(subqueue.Class{}, new(entrylist.Entry), false),
		q.Direct(subqueue.Class{}, new(entrylist.Entry), true),
		q.Direct(reserved, new(entrylist.Entry), false),
		q.Direct(subqueue.Class{}, &entrylist.Entry{Flags: entrylist.Grouped}, false),
	}
	q.BeginPurge(new(scan.Purge))
	got = append(got, q.Direct(subqueue.Class{}, new(entrylist.Entry), false))
	if !slices.Equal(got, []*Member[string]{plain, nil, nil, nil, nil}) {
		t.Errorf("got %v", got)
	}
}
