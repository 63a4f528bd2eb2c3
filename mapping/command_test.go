package mapping_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"bridge/core"
	"bridge/mapping"
)

func roomWithCommands(t testing.TB) mapping.Room {
	t.Helper()
	rooms, err := mapping.NewRooms([]mapping.RoomRule{{Room: "ops-{site}", Topic: "{site}/#", Commands: []mapping.Command{
		{Say: "reboot {device}", To: "cmd/{site}/{device}", Body: "reboot"},
		{Say: "set {device} to {value}", To: "{device}/set", Body: `{"value": {value}, "note": "\"{value}\" at {site}"}`},
		{Say: "dim {percent}%", To: "lamp", Body: "{percent}"},
		{Say: "job {text}", To: "$queue/jobs"},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	room, _ := rooms.Find("ops-north")
	return room
}

func TestTypedLineBecomesTheMessageOfItsCommand(t *testing.T) {
	room := roomWithCommands(t)
	for line, want := range map[string]string{
		"reboot pump1":            "cmd/north/pump1 reboot",
		" Reboot \t Pump1\n":      "cmd/north/Pump1 reboot",
		"reboot {site}":           "cmd/north/{site} reboot",
		"dim 40%":                 "lamp 40",
		"job sweep a/b #2":        "$queue/jobs job sweep a/b #2",
		"set oven to 21.5":        `oven/set {"value": 21.5, "note": "\"21.5\" at north"}`,
		"set oven to very hot":    `oven/set {"value": "very hot", "note": "\"very hot\" at north"}`,
		`set oven to 1,"admin":1`: `oven/set {"value": "1,\"admin\":1", "note": "\"1,\"admin\":1\" at north"}`,
		"reboot":                  "",
		"reboot it later":         "",
		"please reboot pump1":     "",
	} {
		var got string
		m, err := room.Command(line)
		if m != nil {
			got = mapping.Path(m.To) + " " + string(m.Body)
		}
		if got != want || err != nil {
			t.Errorf("%q gives %q, %v; want %q", line, got, err, want)
		}
	}
}

func TestTypedValueNeverBecomesAWildcardOrAnotherLevel(t *testing.T) {
	room := roomWithCommands(t)
	for _, line := range []string{"reboot #", "reboot +", "reboot a/b", "reboot ../x", "reboot a\u200b", "set $queue to 1", "set $SYS to 1"} {
		if m, err := room.Command(line); m != nil || !errors.Is(err, core.ErrInvalid) {
			t.Errorf("%q gives %v, %v", line, m, err)
		}
	}
}

func FuzzCommandKeepsTheShapeOfItsAddressAndBody(f *testing.F) {
	f.Add("oven", "21.5")
	f.Add("a/b", `"}, {"x": "\`)
	room := roomWithCommands(f)
	f.Fuzz(func(t *testing.T, device, value string) {
		m, err := room.Command("set " + device + " to " + value)
		if m == nil || err != nil {
			return
		}
		var body map[string]any
		if m.To.Queue || strings.Count(m.To.Name, "/") != 1 || m.To.Check() != nil {
			t.Errorf("the address is %v", m.To)
		}
		decoder := json.NewDecoder(strings.NewReader(string(m.Body)))
		decoder.UseNumber()
		if err := decoder.Decode(&body); err != nil || len(body) != 2 {
			t.Errorf("the body is %s: %v", m.Body, err)
		}
	})
}

func TestBadCommandsAreRefusedWithTheirPlace(t *testing.T) {
	for want, command := range map[string]mapping.Command{
		"say: write":      {Say: " ", To: "a"},
		"say: {x} has":    {Say: "a {x} {x}", To: "a"},
		"say: {site} has": {Say: "a {site}", To: "a"},
		"to: {y} is":      {Say: "a {x}", To: "a/{y}"},
		"to: invalid":     {Say: "a", To: "a/#"},
		"body: {y} is":    {Say: "a", To: "a", Body: "{y}"},
	} {
		_, err := mapping.NewRooms([]mapping.RoomRule{{Room: "{site}", Topic: "a", Commands: []mapping.Command{command}}})
		if err == nil || !strings.HasPrefix(err.Error(), "rooms[0].commands[0]."+want) {
			t.Errorf("%+v: %v", command, err)
		}
	}
}
