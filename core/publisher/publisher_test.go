package publisher_test

import (
	"errors"
	"io"
	"testing"

	"bridge/core"
	"bridge/core/publisher"
	"bridge/integration/coretest"
)

func TestFullQueueThatRejectsRefusesOnlyItsOwnCopy(t *testing.T) {
	b, _ := coretest.Open(t, t.TempDir())
	c, err := b.Connect(core.ClientInfo{}, io.Discard, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close(nil)
	d := c.Declarer()
	err = d.DeclareExchange(core.Exchange{Name: "all", Kind: core.FanoutExchange})
	for name, rule := range map[string]core.Rule{"roomy": {}, "tight": {MaxMessages: new(int64(1)), WhenFull: new(core.Reject)}} {
		_, declared := d.DeclareQueue(core.QueueTerms{Name: name, Rule: rule})
		err = errors.Join(err, declared, d.AddBinding(core.Binding{Source: "all", Destination: name}))
	}
	if err != nil {
		t.Fatal(err)
	}

	p := publisher.New(c)
	publish := func(body string) error {
		routed, err := p.Route(&core.Message{Body: []byte(body), Via: &core.Via{Exchange: "all"}}, nil)
		return errors.Join(err, p.Submit(routed, core.Request{Done: func(_ core.Request, outcome error) ([]byte, error) { return nil, outcome }}))
	}
	if first, second := publish("1"), publish("2"); first != nil || !errors.Is(second, core.ErrFull) {
		t.Errorf("got %v and %v", first, second)
	}
	coretest.Holds(t, b, "roomy", "1", "2")
	coretest.Holds(t, b, "tight", "1")
}
