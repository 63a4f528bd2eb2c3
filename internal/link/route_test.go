package link

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"bridge/core"
	"bridge/mapping"
)

func outRoutes(t *testing.T, url string, mappings ...Mapping) routes {
	t.Helper()
	p, err := Config{Name: "up", URLs: []string{url}, Out: mappings}.compile()
	if err != nil {
		t.Fatal(err)
	}
	return p.out
}

func TestMappingFillsTheTargetsWildcards(t *testing.T) {
	for _, test := range []struct{ local, remote, sent, want string }{
		{"a/b/#", "x/#", "a/b/c/d", "x/c/d"},
		{"a/b/#", "x/#", "a/b", "x"},
		{"a/b/#", "x/#", "a/b/", "x/"},
		{"#", "site/#", "/a", "site//a"},
		{"d/+/t/#", "+/temp/#", "d/7/t/max", "7/temp/max"},
		{"t/#", "", "t/a", "t/a"},
		{"t/#", "all", "t/a", "all"},
		{"t/#", "queue:all", "t/a", "$queue/all"},
		{"$queue/q", "topic:queue:q", "$queue/q", "queue:q"},
		{"t/#", "/topic/site.t.>", "t/a", "site/t/a"},
		{"a/#", "#", "a", "refused"},
		{"a/#", "#", "a/$queue/q", "refused"},
		{"a/#", "#", "a/$SYS/broker/uptime", "refused"},
		{"a/$aws/#", "$aws/#", "a/$aws/things", "$aws/things"},
		{"a/#", "b/#", "c", "refused"},
	} {
		to, _, err := outRoutes(t, "stomp://remote.example", Mapping{Local: test.local, Remote: test.remote}).translate(mapping.ParsePath(test.sent))
		got := mapping.Path(to)
		if errors.Is(err, core.ErrInvalid) {
			got = "refused"
		}
		if got != test.want {
			t.Errorf("%s to %s carries %s as %s, want %s", test.local, test.remote, test.sent, got, test.want)
		}
	}
}

func TestFilterThatAnotherCoversIsNotSubscribed(t *testing.T) {
	var mappings []Mapping
	for filter := range strings.FieldsSeq("a/b a/+ a/# b/+ b/+/# c/+/x c/y/+ d/+ d/e/#") {
		mappings = append(mappings, Mapping{Local: filter})
	}
	var got []string
	for _, r := range outRoutes(t, "mqtt://remote.example", mappings...).sources() {
		got = append(got, r.From.Name)
	}
	if want := strings.Fields("a/# b/+/# c/+/x c/y/+ d/+ d/e/#"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFilterThatCoversAnotherTakesItsQoS(t *testing.T) {
	sources := outRoutes(t, "mqtt://remote.example", Mapping{Local: "a/alarm"}, Mapping{Local: "a/#", QoS: "0"}).sources()
	if len(sources) != 1 || sources[0].qos != 1 {
		t.Errorf("got %+v", sources)
	}
}

func TestReplyToIsNamedSoThatTheReplyComesBack(t *testing.T) {
	in := routes{{From: core.TopicAddress("site1/cmd/#"), To: core.TopicAddress("cmd/#")}}
	for here, want := range map[string]string{"cmd/reply": "site1/cmd/reply", "other": "other", "": ""} {
		if got := in.replyTo(core.TopicAddress(here)).Name; got != want {
			t.Errorf("%q becomes %q, want %q", here, got, want)
		}
	}
}

func FuzzRoute(f *testing.F) {
	f.Add("a/+/#", "+/x/#", "a/b/c")
	f.Add("#", "queue:q", "$SYS")
	f.Fuzz(func(t *testing.T, local, remote, topic string) {
		p, err := Config{Name: "up", URLs: []string{"stomp://remote.example"}, Out: []Mapping{{Local: local, Remote: remote}}}.compile()
		from := core.TopicAddress(topic)
		if err != nil || from.Check() != nil {
			return
		}
		if len(p.out.sources()) != 1 {
			t.Fatalf("%v has no source", p.out)
		}
		to, _, err := p.out.translate(from)
		if r := p.out[0]; err == nil && !to.Queue && (!overlap(r.To, to) || !overlap(r.From, from)) {
			t.Fatalf("%v carries %v to %v", r, from, to)
		}
	})
}

func TestOnlyWhatIsAlwaysSentUnchangedIsAnnounced(t *testing.T) {
	announced := outRoutes(t, "mqtt://remote.example",
		Mapping{Local: "a/#", Remote: "hot/#", Selector: "$ > 30"}, Mapping{Local: "a/#"},
		Mapping{Local: "b/#", Format: "x"}, Mapping{Local: "c/#"},
	).unconditional()
	if len(announced) != 1 || announced[0].From.Name != "c/#" {
		t.Errorf("got %+v", announced)
	}
}
