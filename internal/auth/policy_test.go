package auth

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/core"
)

func policyOf(t testing.TB, s Settings) *Policy {
	t.Helper()
	p, err := NewPolicy(s)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func directoryOf(t testing.TB, s Settings) *Directory { return New(policyOf(t, s), nil).NewDirectory() }

func usersOf(t testing.TB, users ...User) *Directory { return directoryOf(t, Settings{Users: users}) }

func onTopics(filters ...string) []Grant { return []Grant{{Actions: everyAction, Topics: filters}} }

// expectVerdicts takes questions such as "USER,CLIENT publish topic:a".
func expectVerdicts(t *testing.T, d *Directory, verdicts map[string]bool) {
	t.Helper()
	for question, want := range verdicts {
		words := strings.Split(question, " ")
		user, client, _ := strings.Cut(words[0], ",")
		kind, name, _ := strings.Cut(words[2], ":")
		on := core.Address{Name: name, Queue: kind == "queue"}
		if got := d.Allows(core.Identity{Name: user, Client: client}, core.Action(words[1]), on); got != want {
			t.Errorf("%s: got %v", question, got)
		}
	}
}

var everyAction = []core.Action{
	core.ActionPublish, core.ActionSubscribe, core.ActionBrowse, core.ActionPurge, core.ActionRedrive, core.ActionManage,
}

func TestUserMayDoWhatAllowListsAndDenyDoesNot(t *testing.T) {
	d := usersOf(t,
		User{Name: "dev", Rights: Rights{
			Allow: []Grant{
				{Actions: everyAction, Topics: []string{"site/#"}},
				{Actions: []core.Action{core.ActionSubscribe}, Topics: []string{"news/+"}, Queues: []string{"*"}},
				{Actions: []core.Action{core.ActionPurge}, Queues: []string{"mqtt:{user}*"}},
			},
			Deny: []Grant{{Actions: everyAction, Topics: []string{"site/+/secret/#"}, Queues: []string{"payroll"}}},
		}},
		User{Name: "ops", Rights: Rights{Admin: true, Deny: []Grant{{Actions: []core.Action{core.ActionPurge}, Queues: []string{"audit"}}}}},
	)
	expectVerdicts(t, d, map[string]bool{
		"dev publish topic:site/a":            true,
		"dev publish topic:site":              true,
		"dev publish topic:other":             false,
		"dev publish topic:news/a":            false,
		"dev publish topic:site/a/secret":     false,
		"dev publish queue:site/a":            false,
		"dev subscribe topic:site/#":          true,
		"dev subscribe topic:site/a/secret/x": false,
		"dev subscribe topic:site/+/secret/#": false,
		"dev subscribe topic:news/+":          true,
		"dev subscribe topic:news/#":          true,
		"dev subscribe topic:#":               true,
		"dev subscribe topic:other/#":         false,
		"dev subscribe topic:+/a/secret":      false,
		"dev browse topic:#":                  false,
		"dev purge topic:site/#":              false,
		"dev manage topic:site/a/#":           false,
		"dev purge topic:site/+/open/#":       true,
		"dev subscribe queue:orders":          true,
		"dev subscribe queue:payroll":         false,
		"dev subscribe queue:dead":            false,
		"dev subscribe queue:mqtt:other":      false,
		"dev purge queue:orders":              false,
		"dev purge queue:mqtt:dev-1":          true,
		"ops purge queue:dead":                true,
		"ops subscribe topic:$SYS/#":          true,
		"ops purge queue:audit":               false,
		"stranger subscribe topic:site/a":     false,
		" subscribe topic:site/a":             false,
	})
	if d.Allows(core.Identity{Name: "dev"}, core.ActionSubscribeAll, core.TopicAddress("news/#")) {
		t.Error("a part of a filter counts as all of it")
	}
}

func TestRolesAndEveryoneAddToAUserAndAnyDenyWinsUnlessOverridden(t *testing.T) {
	override := []Grant{{Actions: everyAction, Topics: []string{"fleet/#"}, Override: true}}
	d := directoryOf(t, Settings{
		Roles:     map[string]*Rights{"device": {Allow: onTopics("devices/{client}/#", "fleet/#"), Deny: onTopics("fleet/keys")}},
		Everyone:  Rights{Allow: onTopics("public/#"), Deny: onTopics("public/hidden")},
		Anonymous: &User{Roles: []string{"device"}},
		Users: []User{
			{Name: "dev", Roles: []string{"device"}, Rights: Rights{Allow: onTopics("fleet/keys", "public/hidden")}},
			{Name: "keeper", Roles: []string{"device"}, Rights: Rights{Allow: override, Deny: onTopics("fleet/own")}},
			{Name: "plain"},
		},
	})
	expectVerdicts(t, d, map[string]bool{
		"dev,d1 publish topic:devices/d1/t": true, "dev,d1 publish topic:devices/d2/t": false,
		"dev, publish topic:devices//t": false, "dev,d1 subscribe topic:devices/#": true,
		"dev publish topic:fleet/keys": false, "dev publish topic:public/hidden": false,
		"keeper publish topic:fleet/keys": true, "keeper publish topic:fleet/own": false,
		"plain publish topic:public/a": true, "plain publish topic:fleet/a": false,
		",a1 publish topic:devices/a1": true, ",a1 publish topic:public/a": false,
	})
}

func TestNameCannotWidenAGrant(t *testing.T) {
	own := Rights{Allow: []Grant{{Actions: everyAction, Topics: []string{"{user}/#", "{client}/#"}, Queues: []string{"in.{user}", "{client}"}}}}
	for _, name := range []string{"+", "#", "a/b", "a/+", "$SYS", "*", "?"} {
		who := name + "," + name
		expectVerdicts(t, usersOf(t, User{Name: name, Rights: own}), map[string]bool{
			who + " subscribe topic:a/b/c": false, who + " subscribe topic:$SYS/x": false, who + " subscribe queue:in.a": false,
		})
	}
	expectVerdicts(t, usersOf(t, User{Name: "a/b", Rights: own}, User{Name: "a%2Fb", Rights: own}), map[string]bool{
		"a/b publish topic:a%2Fb/c": true, "a%2Fb publish topic:a%2Fb/c": false,
		"a/b,jobs purge queue:jobs": true, "a/b,dead purge queue:dead": false, "a/b,mqtt:other purge queue:mqtt:other": false,
	})
}

func TestPlaceholdersCanBeFilledAsMosquittoDoesOrNotAtAll(t *testing.T) {
	d := usersOf(t, User{Name: "u", Rights: Rights{Allow: []Grant{
		{Actions: everyAction, Topics: []string{"d/{client}/#", "all"}, Placeholders: Verbatim},
		{Actions: everyAction, Topics: []string{"text/{user}", DollarTopics}, Placeholders: NoPlaceholders},
	}}})
	expectVerdicts(t, d, map[string]bool{
		"u,a/b publish topic:d/a/b/x": true, "u,50% publish topic:d/50%": true, "u,a publish topic:all": true,
		"u,+ publish topic:d/a": false, "u,a#b publish topic:all": false,
		"u,+ publish topic:text/{user}": true, "u publish topic:text/u": false,
		"u publish topic:$aws/things": true, "u subscribe topic:$SYS/#": true, "u publish topic:aws": false,
	})
}

func TestUsersAndGrantsCanBeBoundToListeners(t *testing.T) {
	inner, outer := netip.MustParseAddrPort("127.0.0.1:1883"), netip.MustParseAddrPort("192.0.2.1:8883")
	everywhere := Listeners{netip.MustParseAddrPort("0.0.0.0:8883")}
	d := directoryOf(t, Settings{
		Anonymous: &User{Listeners: Listeners{inner}},
		Users: []User{{Name: "u", Rights: Rights{Allow: []Grant{{Actions: everyAction, Topics: []string{"#"}, Listeners: everywhere}}}},
			{Name: "local", Listeners: Listeners{inner}}},
	})
	for listener, isInner := range map[netip.AddrPort]bool{inner: true, outer: false} {
		if d.Admits(core.Identity{Listener: listener}) != isInner || d.Admits(core.Identity{Name: "local", Listener: listener}) != isInner {
			t.Errorf("who may connect at %s is wrong", listener)
		}
		if d.Allows(core.Identity{Name: "u", Listener: listener}, core.ActionPublish, core.TopicAddress("a")) == isInner {
			t.Errorf("what may be done at %s is wrong", listener)
		}
	}
}

func TestOwnLimitsWinOverThoseOfRoles(t *testing.T) {
	d := directoryOf(t, Settings{
		Roles: map[string]*Rights{"device": {MaxConnections: new(int64(2)), MaxRate: new(int64(5)), RatePeriod: time.Second}},
		Users: []User{{Name: "u", Roles: []string{"device"}, Rights: Rights{MaxConnections: new(int64(0))}}},
	})
	if got := d.Limits(core.Identity{Name: "u"}); got != (core.UserLimits{Publishes: 5, Period: time.Second}) {
		t.Errorf("got %+v", got)
	}
}

// paths returns every name of up to depth of these levels.
func paths(depth int, levels ...string) []string {
	all := slices.Clone(levels)
	if depth > 1 {
		for _, rest := range paths(depth-1, levels...) {
			for _, level := range levels {
				all = append(all, level+"/"+rest)
			}
		}
	}
	return all
}

func TestFiltersCompareAsTheirTopicsDo(t *testing.T) {
	topics := paths(4, "a", "b", "$s")
	filters := slices.DeleteFunc(paths(3, "a", "$s", "+", "#"), func(f string) bool { return core.CheckFilter(f) != nil })
	for _, granted := range filters {
		for _, asked := range filters {
			all, some := true, false
			for _, topic := range topics {
				if core.MatchFilter(asked, topic) {
					all, some = all && core.MatchFilter(granted, topic), some || core.MatchFilter(granted, topic)
				}
			}
			if covers(granted, asked) != all || overlaps(granted, asked) != some {
				t.Errorf("%s against %s: want covers %v, overlaps %v", granted, asked, all, some)
			}
			both := intersection(granted, asked)
			if some && slices.ContainsFunc(topics, func(topic string) bool {
				return core.MatchFilter(both, topic) != (core.MatchFilter(granted, topic) && core.MatchFilter(asked, topic))
			}) {
				t.Errorf("%s is not what %s and %s share", both, granted, asked)
			}
		}
	}
}

func TestAllowsDoesNotAllocate(t *testing.T) {
	d := directoryOf(t, Settings{
		Roles: map[string]*Rights{"device": {Allow: onTopics("devices/{user}/{client}/#")}},
		Users: []User{{Name: "dev", Roles: []string{"device"}, Rights: Rights{Deny: onTopics("+/+/secret")}}},
	})
	publish := func() {
		if !d.Allows(core.Identity{Name: "dev", Client: "c"}, core.ActionPublish, core.TopicAddress("devices/dev/c/temp")) {
			t.Fatal("it is refused")
		}
	}
	if n := testing.AllocsPerRun(100, publish); n != 0 {
		t.Errorf("%v allocations for each publish", n)
	}
}

func TestReloadAdmitsOnlyLoginsThatStillHold(t *testing.T) {
	hash, d := HashPassword("x"), New(nil, nil).NewDirectory()
	unchecked, _ := d.Login(core.Credentials{User: "same"})
	d.auth.Follow(policyOf(t, Settings{Users: []User{
		{Name: "same", PasswordHash: hash}, {Name: "hashed", Password: "x"}, {Name: "rotated", Password: "x"}, {Name: "gone", Password: "x"},
	}}))
	if d.Admits(unchecked) || !d.Gone(unchecked) {
		t.Error("a name that an open broker never checked still counts")
	}
	holds := map[core.Identity]bool{}
	for name, want := range map[string]bool{"same": true, "hashed": true, "rotated": false, "gone": false} {
		user, err := d.Login(core.Credentials{User: name, Password: "x"})
		if err != nil {
			t.Fatal(err)
		}
		holds[user] = want
	}
	d.auth.Follow(policyOf(t, Settings{Users: []User{
		{Name: "same", PasswordHash: hash}, {Name: "hashed", PasswordHash: hash}, {Name: "rotated", Password: "y"},
	}}))
	for user, want := range holds {
		if d.Admits(user) != want || d.Gone(user) != (user.Name == "gone") {
			t.Errorf("user %q: admitted %v, gone %v", user.Name, d.Admits(user), d.Gone(user))
		}
	}
}

// The MQTT adapter does this in the program.
func init() { core.RegisterBacklogKind(core.BacklogKind{Prefix: "mqtt:"}) }
