package core_test

import (
	"strings"
	"testing"

	"bridge/core"
	"bridge/internal/format"
	"bridge/internal/selector"
)

func route(t *testing.T, from string, to ...string) (r core.Route) {
	t.Helper()
	r.To = make([]core.Address, len(to))
	err := r.From.UnmarshalText([]byte(from))
	for i := 0; i < len(to) && err == nil; i++ {
		err = r.To[i].UnmarshalText([]byte(to[i]))
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func formatted(r core.Route, text string) core.Route {
	r.Format = text
	return r
}

func moving(r core.Route) core.Route {
	r.Move = true
	return r
}

func TestRoutesRenameAndReshapeInOneCommit(t *testing.T) {
	s := core.Settings{
		Queues: []core.Rule{{Match: "db", MaxMessages: new(int64(2)), WhenFull: new(core.Reject)}},
		Routes: []core.Route{
			formatted(route(t, "topic:old/+/#", "topic:new/+/x/#"), `{"c": {{.JSON.temp}}}`),
			formatted(route(t, "topic:new/#", "queue:db"), "{{.Topic}}={{.JSON.c}}"),
			formatted(route(t, "topic:old/#", "queue:db"), "rh={{.JSON.rh}}"),
			route(t, "topic:old/#", "queue:raw"),
		},
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		const reading = `{"temp": 31.0, "rh": 40}`
		old := core.TopicAddress("old/a/b/c")
		p := r.connect("")
		p.listen(core.ConsumerOptions{}, core.Subscription{Filter: "new/#"})
		r.publish(old, reading)
		refused(t, p.try(persistent(old, reading)), core.ErrFull)
		equal(t, "the new name", p.expect(`{"c": 31.0}`)[0].message.To.Name, "new/a/x/b/c")
		r.crash()
		r.holds("raw", reading)
		r.holds("db", "rh=40", "new/a/x/b/c=31.0")
		for _, m := range r.browse("db") {
			equal(t, "the original destination", m.OriginalDestination(), old)
		}
	})
}

func TestRouteThatMovesLosesNothingToItsFormat(t *testing.T) {
	s := core.Settings{
		Limits: limits(func(l *core.Limits) { l.MessageSize = 100 }),
		Routes: []core.Route{moving(formatted(route(t, "queue:jobs", "queue:hot"), `{{if gt .JSON 30}}{{range 3}}{{$.JSON}}{{end}}{{end}}`))},
	}
	scenario(t, s, func(t *testing.T, r *rig) {
		long := strings.Repeat("9", 40)
		r.publish(jobs, "31", "20", "off", long)
		r.holds("jobs", "20")
		r.holds("hot", "313131", "off", long)
		why, _ := r.browse("hot")[1].Header("format-error")
		equal(t, "format-error", strings.Contains(why, "the body is not JSON"), true)
		equal(t, "failures", r.Operator.Stats().FormatFailures, 2)
		r.logged("a message does not fit a format")
	})
}

func TestRouteWithAFormatKeepsAndClearsARetainedCopy(t *testing.T) {
	s := core.Settings{Routes: []core.Route{formatted(route(t, "topic:a/#", "topic:b/#"), "{{.JSON.v}}")}}
	scenario(t, s, func(t *testing.T, r *rig) {
		for _, c := range [][2]string{{`{"v": 1}`, "1"}, {"", ""}} {
			r.publishAll(with(persistent(core.TopicAddress("a/x"), c[0]), func(m *core.Message) { m.Retain = true }))
			var got string
			for m := range r.History().Retained("b/x") {
				got += string(m.Body)
			}
			equal(t, "the retained copy", got, c[1])
		}
		equal(t, "failures", r.Operator.Stats().FormatFailures, 0)
	})
}

func TestReshapedMessageInAQueueDoesNotDieForWantOfConsumers(t *testing.T) {
	s := core.Settings{
		Topics: []core.Rule{{Match: "news/#", DeadIfNoConsumers: new(true)}},
		Routes: []core.Route{formatted(route(t, "topic:news/#", "queue:jobs"), "<{{.Text}}>")},
	}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publish(news, "a")
		r.holds("jobs", "<a>")
		r.holds("dead")
	})
}

func TestPublishIsRefusedIfARouteCannotRenameIt(t *testing.T) {
	s := core.Settings{Routes: []core.Route{moving(route(t, "topic:in/+/x", "topic:+/y"))}}
	scenario(t, s, func(t *testing.T, r *rig) {
		refused(t, r.connect("").try(persistent(core.TopicAddress("in/$SYS/x"), "forged")), core.ErrInvalid)
	})
}

func TestRoutesAreCheckedThroughTheirWildcards(t *testing.T) {
	for _, c := range []struct {
		routes []core.Route
		want   string
	}{
		{[]core.Route{route(t, "topic:a/#", "topic:a/b/#")}, "cycle"},
		{[]core.Route{route(t, "topic:a/#", "topic:#")}, "cycle"},
		{[]core.Route{route(t, "topic:a/+", "topic:b/+"), route(t, "topic:b/x", "queue:q"), route(t, "queue:q*", "topic:a/x")}, "cycle"},
		{[]core.Route{route(t, "topic:a/+/+", "topic:b/+")}, "same wildcards"},
		{[]core.Route{route(t, "queue:a", "topic:b/#")}, "same wildcards"},
		{[]core.Route{route(t, "topic:a/+", "topic:b+")}, "must fill a level"},
		{[]core.Route{route(t, "topic:a/+", "topic:$share/g/+")}, "for subscribing"},
		{[]core.Route{formatted(route(t, "topic:a", "topic:b"), "{{.Body}}")}, "no .Body"},
		{[]core.Route{route(t, "topic:a/+", "topic:a/+/b"), route(t, "topic:#", "topic:$all/#")}, ""},
	} {
		err := core.Settings{Routes: c.routes}.Check(core.Parsers{Selector: selector.Parse, Format: format.ParseCore})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v: got %v, want %q", c.routes, err, c.want)
		}
	}
}
