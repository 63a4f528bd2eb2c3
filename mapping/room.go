package mapping

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/format"
)

// A RoomRule ties XMPP rooms to topics. Room may hold variables such as {name},
// which Topic and PostTo repeat. A Room with an @ is a room on another server.
type RoomRule struct {
	Room    string
	Topic   string // the filter that the room mirrors
	PostTo  string // the topic for lines typed in the room; none makes it read-only
	Format  string // for a line, as package format reads it
	MaxRate Rate
	Source  string // where the rule was written, such as bridge.yaml:14

	AutoJoin bool // clients are told to join it, through their bookmarks
}

// DefaultRoomRules returns the rules of a broker with no configuration.
func DefaultRoomRules() []RoomRule {
	return []RoomRule{{Room: "{name}", Topic: "{name}/#", PostTo: "{name}/chat"}}
}

// A Rate allows so many lines in each period. The zero Rate allows all.
type Rate struct {
	Lines int
	Per   time.Duration
}

// String returns what UnmarshalText reads.
func (r Rate) String() string {
	if r.Lines == 0 {
		return "none"
	}
	return fmt.Sprintf("%d/%s", r.Lines, r.Per)
}

// UnmarshalText reads "none", or a rate such as "5/s", "30/m" or "10/30s". A bare number counts per second.
func (r *Rate) UnmarshalText(text []byte) error {
	count, period, found := strings.Cut(strings.ToLower(strings.ReplaceAll(string(text), " ", "")), "/")
	switch {
	case count == "none" && !found:
		*r = Rate{}
		return nil
	case !found:
		period = "1s"
	case period == "s" || period == "m" || period == "h":
		period = "1" + period
	}
	lines, countErr := strconv.Atoi(count)
	per, periodErr := time.ParseDuration(period)
	if countErr != nil || periodErr != nil || lines <= 0 || per < time.Millisecond {
		return fmt.Errorf("%q is not a rate: write lines per period, such as 5/s or 30/m, or none", text)
	}
	*r = Rate{lines, per}
	return nil
}

// Rooms finds the room for a name. It never changes. The zero value has no rooms.
type Rooms struct{ rules []roomRule }

type roomRule struct {
	RoomRule
	name      *regexp.Regexp // its groups are the variables
	variables []string       // with their braces
	format    *format.Format
}

// A Room is a RoomRule applied to one name.
type Room struct {
	Name    string // the local part of its address, or the whole address of a room on another server
	Filter  string
	PostTo  string // empty if it is read-only
	MaxRate Rate
	Fixed   bool           // its rule names it, so it exists from the start
	Format  *format.Format // nil if it has none

	AutoJoin bool
}

var roomVariable = regexp.MustCompile(`\{\w+\}`)

// NewRooms checks the rules, of which the first that matches wins. It joins all
// errors, each led by its rule's Source.
func NewRooms(rules []RoomRule) (Rooms, error) {
	var rooms Rooms
	var errs []error
	for i, rule := range rules {
		compiled, err := compileRoomRule(rule)
		if err != nil {
			errs = append(errs, errors.New(strings.TrimPrefix(fmt.Sprintf("%s: rooms[%d].%v", rule.Source, i, err), ": ")))
		}
		rooms.rules = append(rooms.rules, compiled)
	}
	if len(errs) > 0 {
		return Rooms{}, errors.Join(errs...)
	}
	return rooms, nil
}

func compileRoomRule(rule RoomRule) (r roomRule, err error) {
	r = roomRule{RoomRule: rule, variables: roomVariable.FindAllString(rule.Room, -1)}
	literals := roomVariable.Split(strings.ToLower(rule.Room), -1)
	local, domain, remote := strings.Cut(strings.Join(literals, "x"), "@")
	switch {
	case local == "" || remote && domain == "" || strings.ContainsAny(local+domain, notInLocalPart+"{}"):
		return r, fmt.Errorf("room: %q is not a room's name, such as alerts, tag-{tag} or ops@conference.example.org", rule.Room)
	case remote && len(r.variables) > 0:
		return r, fmt.Errorf("room: %q is on another server, so it can hold no variable", rule.Room)
	case rule.AutoJoin && (remote || len(r.variables) > 0):
		return r, fmt.Errorf("autojoin: %q must be one room of this broker, with no variable and no @", rule.Room)
	}
	for i := range literals {
		literals[i] = regexp.QuoteMeta(literals[i])
	}
	r.name = regexp.MustCompile("^" + strings.Join(literals, "([^@]+?)") + "$")

	if err := r.checkTemplate(rule.Topic, core.CheckFilter); err != nil {
		return r, fmt.Errorf("topic: %w", err)
	}
	if err := r.checkTemplate(rule.PostTo, checkTopic); err != nil && rule.PostTo != "" {
		return r, fmt.Errorf("post_to: %w", err)
	}
	if rule.Format != "" {
		if r.format, err = format.Parse(rule.Format); err != nil {
			return r, fmt.Errorf("format: %w", err)
		}
	}
	return r, nil
}

func checkTopic(name string) error { return core.TopicAddress(name).Check() }

func (r *roomRule) checkTemplate(text string, check func(string) error) error {
	for _, variable := range roomVariable.FindAllString(text, -1) {
		if !slices.Contains(r.variables, variable) {
			return fmt.Errorf("%s is not in the room's name, %q", variable, r.Room)
		}
	}
	return check(text)
}

// Find returns the room with that name: a local part as it is on the wire, or a whole address.
func (rs Rooms) Find(name string) (Room, bool) {
	for _, rule := range rs.rules {
		values := rule.name.FindStringSubmatch(name)
		if values == nil {
			continue
		}
		expand := func(text string) string {
			return roomVariable.ReplaceAllStringFunc(text, func(variable string) string {
				return noWildcards.Replace(UnescapeLocalPart(values[1+slices.Index(rule.variables, variable)]))
			})
		}
		room := Room{
			Name: name, Filter: expand(rule.Topic), PostTo: expand(rule.PostTo),
			MaxRate: rule.MaxRate, Fixed: len(rule.variables) == 0, Format: rule.format, AutoJoin: rule.AutoJoin,
		}
		if core.CheckFilter(room.Filter) != nil || room.PostTo != "" && checkTopic(room.PostTo) != nil {
			return Room{}, false
		}
		return room, true
	}
	return Room{}, false
}

var noWildcards = strings.NewReplacer("+", "%2B", "#", "%23")

// Fixed returns the rooms that a rule names outright, on this server or on others.
func (rs Rooms) Fixed() []Room {
	var rooms []Room
	for _, rule := range rs.rules {
		room, ok := rs.Find(strings.ToLower(rule.Room))
		if ok && len(rule.variables) == 0 && !slices.ContainsFunc(rooms, func(r Room) bool { return r.Name == room.Name }) {
			room.Fixed = true
			rooms = append(rooms, room)
		}
	}
	return rooms
}

// Showing returns the names of the rooms that mirror topic, at most one for each rule.
func (rs Rooms) Showing(topic string) []string {
	var names []string
	levels := strings.Split(topic, "/")
	for _, rule := range rs.rules {
		name := rule.Room
		for i, level := range strings.Split(rule.Topic, "/") {
			if at := roomVariable.FindStringIndex(level); at != nil && i < len(levels) {
				value := strings.TrimSuffix(strings.TrimPrefix(levels[i], level[:at[0]]), level[at[1]:])
				name = strings.ReplaceAll(name, level[at[0]:at[1]], EscapeLocalPart(value))
			}
		}
		name = strings.ToLower(name)
		if room, ok := rs.Find(name); ok && core.MatchFilter(room.Filter, topic) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Remote reports whether r is on another server.
func (r Room) Remote() bool { return strings.Contains(r.Name, "@") }

// Formatted reports whether r has a format of its own.
func (r Room) Formatted() bool { return r.Format != nil }
