package record

import (
	"strings"
	"testing"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
)

func TestKeysKeepTheirStoredFormAndAreReadBack(t *testing.T) {
	filter := message.TopicAddress("a/#")
	for _, c := range []struct {
		written, stored string
		key             Key
	}{
		{QueueKey(12), "queue/12", Key{Type: OfQueue, Queue: 12}},
		{SubscriptionKey(12, "a/b"), "sub/12/a/b", Key{Type: OfSubscription, Queue: 12, Name: "a/b"}},
		{ItemKey(12, ""), "item/12/", Key{Type: OfItem, Queue: 12}},
		{TableKey(UserTable, "a/b"), "table/users/a/b", Key{Type: OfTable, Table: "users", Name: "a/b"}},
		{RuleKey(filter), "rule/topic:a/#", Key{Type: OfRule, On: filter}},
		{ReceiptKey(2), "receipt/2", Key{Type: OfReceipt, Name: "2"}},
	} {
		if key, err := ParseKey(c.stored); c.written != c.stored || key != c.key || err != nil {
			t.Errorf("%q is written as %q, and read as %+v, %v", c.stored, c.written, key, err)
		}
	}
}

func TestRecordThatCannotBeReadIsNamed(t *testing.T) {
	for _, key := range []string{"future/1", "queue/one", "rule/nowhere"} {
		err := Each([]journal.State{{Key: key}}, func(Key, journal.State) error { return nil })
		if err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", key, err)
		}
	}
}

func TestSubscriptionKeepsAKeyThatIsNotText(t *testing.T) {
	const name = "\xff"
	stored := New("", &subscription.Compiled{Subscription: subscription.Subscription{Key: name, Filter: "t"}, Identity: &policy.Identity{Name: "u"}})
	if s, err := ParseSubscription(name, stored.Value, nil); err != nil || s.Key != name || s.Filter != "t" || s.Name != "u" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add("sub/12/a/b")
	f.Add("rule/queue:q")
	f.Fuzz(func(t *testing.T, text string) {
		if key, err := ParseKey(text); err == nil && !strings.HasPrefix(text, string(key.Type)) {
			t.Errorf("%q is read as %+v", text, key)
		}
	})
}
