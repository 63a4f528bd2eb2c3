package mapping_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"mellium.im/xmpp/jid"

	"bridge/core"
	"bridge/mapping"
)

func newRooms(t *testing.T, rules ...mapping.RoomRule) mapping.Rooms {
	t.Helper()
	rooms, err := mapping.NewRooms(rules)
	if err != nil {
		t.Fatal(err)
	}
	return rooms
}

func TestFirstMatchingRoomRuleWinsAndNeverExpandsToAWildcard(t *testing.T) {
	rooms := newRooms(t, append([]mapping.RoomRule{
		{Room: "Alerts", Topic: "alarm/+"},
		{Room: "tag-{tag}", Topic: "notices/tag/{tag}"},
	}, mapping.DefaultRoomRules()...)...)
	for name, want := range map[string]string{
		"alerts": "alarm/+", "tag-go": "notices/tag/go", "sensors": "sensors/#", `\48all\20\41`: "Hall A/#",
		"c++": "c%2B%2B/#", "tag-#": "notices/tag/%23", `tag-\2b`: "notices/tag/%2B", "$queue": "", `a\00`: "", "a@b": "",
	} {
		if room, _ := rooms.Find(name); room.Filter != want {
			t.Errorf("room %s mirrors %q, want %q", name, room.Filter, want)
		}
	}
	if fixed := rooms.Fixed(); len(fixed) != 1 || fixed[0].Name != "alerts" {
		t.Errorf("the fixed rooms are %v", fixed)
	}
	if got := rooms.Showing("notices/tag/Go"); !slices.Equal(got, []string{`tag-\47o`, "notices"}) {
		t.Errorf("the topic shows in %q", got)
	}
}

func TestTopicLevelsGiveValidAndDistinctRoomNames(t *testing.T) {
	seen := map[string]bool{}
	for _, level := range []string{"a", "A", "a@b", "a:b", "a b", `a\20b`, "küche", "KÜCHE", "straße", "strasse", "ａ", "🙂", "aא", "\xff"} {
		local := mapping.EscapeLocalPart(level)
		address, err := jid.New(local, "rooms.localhost", "")
		if err != nil || address.Localpart() != local || seen[local] || mapping.UnescapeLocalPart(local) != level {
			t.Errorf("%q gives %q: %v", level, local, err)
		}
		seen[local] = true
	}
}

func TestBadRoomRulesAreRefusedWithTheirPlace(t *testing.T) {
	for key, rule := range map[string]mapping.RoomRule{
		"room: \"a b\"":     {Room: "a b", Topic: "a"},
		"room: \"{x}@y\"":   {Room: "{x}@y", Topic: "a"},
		"autojoin: \"{x}\"": {Room: "{x}", Topic: "a", RoomOptions: mapping.RoomOptions{AutoJoin: true}},
		"history: a room":   {Room: "a", Topic: "a", History: new(int64(mapping.MaxRoomHistory + 1))},
		"topic: {y}":        {Room: "{x}", Topic: "{y}"},
		"topic: invalid":    {Room: "a", Topic: "a/#/b"},
		"post_to: invalid":  {Room: "a", Topic: "a", PostTo: "a/+"},
		"format: unclosed":  {Room: "a", Topic: "a", Format: "{{.Text"},
		"format: a message": {Room: "a", Topic: "a", Format: "{{.Txt}}"},
	} {
		rule.Source = "bridge.yaml:3"
		if _, err := mapping.NewRooms([]mapping.RoomRule{rule}); err == nil || !strings.HasPrefix(err.Error(), "bridge.yaml:3: rooms[0]."+key) {
			t.Errorf("%+v: %v", rule, err)
		}
	}
}

func TestFormatReachesJSONAndFallsBackToTheText(t *testing.T) {
	room, _ := newRooms(t, mapping.RoomRule{Room: "a", Topic: "a", Format: "{{.Topic}}: {{.JSON.power.watts}} {{.Headers.unit}}"}).Find("a")
	failures := 0
	for body, want := range map[string]string{`{"power": {"watts": 1000000}}`: "a: 1000000 W", `{"other": 1}`: `{"other": 1}`, "off": "off"} {
		m := &core.Message{To: core.TopicAddress("a"), Body: []byte(body), Headers: []core.Header{{Name: "unit", Value: "W"}}}
		if got, _ := mapping.Line(room.Format, m, func(error) { failures++ }); got != want {
			t.Errorf("%s shows as %q, want %q", body, got, want)
		}
	}
	if failures != 2 {
		t.Errorf("%d failures were reported", failures)
	}
}

func TestRatesAreRead(t *testing.T) {
	for text, want := range map[string]mapping.Rate{"5": {Lines: 5, Per: time.Second}, "30 / M": {Lines: 30, Per: time.Minute}, "2/500ms": {Lines: 2, Per: time.Second / 2}, "none": {}} {
		var got mapping.Rate
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q reads as %v: %v", text, got, err)
		}
	}
	for _, text := range []string{"0", "5/", "fast", "-1/s"} {
		if new(mapping.Rate).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was taken for a rate", text)
		}
	}
}
