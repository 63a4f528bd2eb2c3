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

// A RoomRule ties XMPP rooms to topics. Room may hold variables such as {name}, which
// Topic, PostTo and the commands repeat. A Room with an @ is a room on another server.
type RoomRule struct {
	Room     string
	Topic    string // the filter that the room mirrors
	PostTo   string // the topic for lines typed in the room; none makes it read-only
	Format   string // for a line, as package format reads it
	Commands []Command
	History  *int64 // how many lines it keeps; the default is DefaultRoomHistory
	Source   string // where the rule was written, such as bridge.yaml:14

	RoomOptions
}

// RoomOptions are the same for all the rooms of a rule.
type RoomOptions struct {
	Selector string
	MaxRate  Rate
	Cooldown time.Duration // after a line, in which its topic gets no other
	OnChange bool          // a line that repeats its topic's last one is left out
	AutoJoin bool          // clients are told to join it, through their bookmarks
}

// The default and the most for RoomRule.History.
const (
	DefaultRoomHistory = 200
	MaxRoomHistory     = 10_000
)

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
	commands  []command
}

// A Room is a RoomRule applied to one name.
type Room struct {
	Name    string // the local part of its address, or the whole address of a room on another server
	Filter  string
	PostTo  string         // empty if it is read-only
	Fixed   bool           // its rule names it, so it exists from the start
	Format  *format.Format // nil if it has none
	History int64
	Source  string // of its rule

	RoomOptions

	commands []command
	values   map[string]string // of the variables in its name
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
	case rule.History != nil && remote:
		return r, fmt.Errorf("history: %q is on another server, which keeps its history", rule.Room)
	case rule.History != nil && (*rule.History < 0 || *rule.History > MaxRoomHistory):
		return r, fmt.Errorf("history: a room keeps from 0 to %d lines", MaxRoomHistory)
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
	for i, c := range rule.Commands {
		compiled, err := compileCommand(c, r.variables)
		if err != nil {
			return r, fmt.Errorf("commands[%d].%w", i, err)
		}
		r.commands = append(r.commands, compiled)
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
	for i := range rs.rules {
		if match := rs.rules[i].name.FindStringSubmatch(name); match != nil {
			return rs.rules[i].apply(name, match[1:])
		}
	}
	return Room{}, false
}

// apply returns the room whose name has these values for the rule's variables.
func (r *roomRule) apply(name string, values []string) (Room, bool) {
	room := Room{
		Name: name, Fixed: len(r.variables) == 0, Format: r.format, History: DefaultRoomHistory, Source: r.Source,
		RoomOptions: r.RoomOptions, commands: r.commands, values: map[string]string{},
	}
	if r.History != nil {
		room.History = *r.History
	}
	for i, variable := range slices.Backward(r.variables) {
		room.values[variable] = noWildcards.Replace(UnescapeLocalPart(values[i]))
	}
	room.Filter, room.PostTo = expand(r.Topic, room.values), expand(r.PostTo, room.values)
	if core.CheckFilter(room.Filter) != nil || room.PostTo != "" && checkTopic(room.PostTo) != nil {
		return Room{}, false
	}
	return room, true
}

func expand(template string, values map[string]string) string {
	return roomVariable.ReplaceAllStringFunc(template, func(variable string) string { return values[variable] })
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

// Showing returns the names of the rooms that mirror any of the topics: for each topic, at most one for each rule.
func (rs Rooms) Showing(topics ...string) []string {
	var names []string
	filters := map[string]string{} // by name; empty if there is no such room, or once it is among the names
	for _, topic := range topics {
		levels := strings.Split(topic, "/")
		for i := range rs.rules {
			name := rs.rules[i].nameFor(levels)
			filter, known := filters[name]
			if !known {
				room, _ := rs.Find(name)
				filter = room.Filter
			}
			if filter != "" && core.MatchFilter(filter, topic) {
				names, filter = append(names, name), ""
			}
			filters[name] = filter
		}
	}
	return names
}

// nameFor returns the only name of this rule whose room could mirror a topic.
func (r *roomRule) nameFor(levels []string) string {
	name := r.Room
	for i, level := range strings.Split(r.Topic, "/") {
		if at := roomVariable.FindStringIndex(level); at != nil && i < len(levels) {
			value := strings.TrimSuffix(strings.TrimPrefix(levels[i], level[:at[0]]), level[at[1]:])
			name = strings.ReplaceAll(name, level[at[0]:at[1]], EscapeLocalPart(value))
		}
	}
	return strings.ToLower(name)
}

// Remote reports whether r is on another server.
func (r Room) Remote() bool { return strings.Contains(r.Name, "@") }

// Formatted reports whether r has a format of its own.
func (r Room) Formatted() bool { return r.Format != nil }

// Plain reports whether each message under r's filter makes a line, with the message's own text.
func (r Room) Plain() bool {
	return r.Format == nil && r.Selector == "" && r.Cooldown == 0 && !r.OnChange
}
