package capacity

import (
	"reflect"
	"testing"

	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/internal/subqueue"
)

func queueWith(most Amount, whenFull policy.Overflow) *Queue {
	p := &policy.Queue{Policy: policy.Policy{MaxMessages: most.Count, MaxBytes: most.Bytes, WhenFull: whenFull}, ChosenCapacity: true}
	return &Queue{Policy: p, Usage: new(Usage), Waiting: new(subqueue.Set)}
}

// put adds n messages of ten bytes.
func (q *Queue) put(n int, rule *policy.TopicRule) {
	for range n {
		en := entrylist.Entry{ID: q.Waiting.LastID() + 1, Size: 10}
		q.Usage.AddEntry(rule, &en, +1)
		q.Waiting.PutReady(subqueue.Class{Rule: rule}, en)
	}
}

func TestRefusalNamesTheBoundThatIsReached(t *testing.T) {
	for name, c := range map[string]struct {
		most, reserved Amount
		whenFull       policy.Overflow
		size           uint32
		moving         bool
		want           *Refusal
	}{
		"room":         {most: Amount{3, 30}, whenFull: policy.Block, size: 10},
		"count":        {most: Amount{2, 0}, whenFull: policy.Block, want: &Refusal{Key: "max_messages", Limit: 2}},
		"bytes":        {most: Amount{0, 30}, whenFull: policy.Reject, size: 11, want: &Refusal{Key: "max_bytes", Limit: 30}},
		"never fits":   {most: Amount{0, 30}, whenFull: policy.Block, size: 31, want: &Refusal{Key: "max_bytes", Limit: 30, TooLarge: true}},
		"reserved":     {most: Amount{3, 0}, reserved: Amount{1, 1}, whenFull: policy.Reject, want: &Refusal{Key: "max_messages", Limit: 3, OnlyReserved: true}},
		"oldest gives": {most: Amount{2, 0}, whenFull: policy.DropOldest},
		"a move":       {most: Amount{2, 0}, whenFull: policy.DropOldest, moving: true, want: &Refusal{Key: "max_messages", Limit: 2}},
	} {
		q := queueWith(c.most, c.whenFull)
		q.put(2, nil)
		if c.want != nil {
			c.want.WhenFull = c.whenFull
		}
		if got := q.Check(nil, c.size, c.reserved, !c.moving); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestTopicRuleDropsOnlyItsOwnMessages(t *testing.T) {
	rule := &policy.TopicRule{Rule: policy.Rule{MaxMessages: new(int64(2))}, Quota: "a/#"}
	q := queueWith(Amount{}, policy.DropOldest)
	q.put(3, nil)
	q.put(2, rule)
	if id, found := q.NextToDrop(rule); found {
		t.Fatalf("%d gives way within the capacity", id)
	}
	q.put(2, rule)
	if id, _ := q.NextToDrop(rule); id != 4 || q.ExcessUnder(rule) != 2 || q.Excess() != 0 {
		t.Errorf("%d gives way first, of %d under the rule and %d in all", id, q.ExcessUnder(rule), q.Excess())
	}
}

func TestMessageThatCanNeverFitPushesNoOtherOut(t *testing.T) {
	q := queueWith(Amount{0, 30}, policy.DropOldest)
	fits, _ := q.TurnsAway(nil, 30)
	if dies, refused := q.TurnsAway(nil, 31); fits || !dies || refused {
		t.Errorf("30 bytes die: %t; 31 bytes die: %t, as refused: %t", fits, dies, refused)
	}
}

func TestTermsCanLeaveOutWhatConsumersHold(t *testing.T) {
	q := queueWith(Amount{2, 0}, policy.Reject)
	q.put(2, nil)
	q.Terms = &Terms{Queue: &definition.Queue{Terms: definition.Terms{Length: definition.Length{ReadyOnly: true}}}}
	full := q.Check(nil, 10, Amount{}, true)
	q.Waiting.Take(1)
	q.Terms.CountDelivered(10, +1)
	if after := q.Check(nil, 10, Amount{}, true); full == nil || after != nil {
		t.Errorf("before the delivery %+v, and after it %+v", full, after)
	}
}

func BenchmarkCheck(b *testing.B) {
	q := queueWith(Amount{100, 0}, policy.Block)
	for b.Loop() {
		q.Check(nil, 10, Amount{}, true)
	}
}
