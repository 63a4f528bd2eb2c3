package cli

import (
	"cmp"
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/auth"
	"bridge/internal/config"
)

// An asker is the client whose permissions explain is to show.
type asker struct {
	user, client, listener string
	roles                  []string
	anonymous              bool
	broker                 *remote // knows the stored users and roles
}

func askerFlags(cmd *cobra.Command) *asker {
	a, flags := &asker{broker: connectionFlags(cmd)}, cmd.Flags()
	flags.StringVar(&a.user, "user", "", "show what the user `NAME` may do there, and by which line")
	flags.BoolVar(&a.anonymous, "anonymous", false, "show that for a client with no login")
	flags.StringVar(&a.client, "client", "", "with this client `ID`")
	flags.StringVar(&a.listener, "listener", "", "at the listener with this `ADDRESS`")
	flags.StringSliceVar(&a.roles, "role", nil, "for a --user who logs in by a token or a hook, and has the role with this `NAME`")
	cmd.MarkFlagsMutuallyExclusive("user", "anonymous")
	cmd.MarkFlagsMutuallyExclusive("role", "anonymous")
	return a
}

// permissions returns a function that says what the asker may do to an address. It is nil if nobody asks.
func (a *asker) permissions(c *config.Config) (func(core.Address) []fact, error) {
	if a.user == "" && !a.anonymous {
		if a.client+a.listener+strings.Join(a.roles, "") != "" {
			return nil, usagef("--client, --listener and --role need --user or --anonymous")
		}
		return nil, nil //nolint:nilnil // there is nothing to show
	}
	policy, err := c.Policy()
	if err != nil {
		return nil, err
	}
	users, who := auth.New(policy, nil).NewDirectory(), core.Identity{Name: a.user, Client: a.client}
	if who.Listener, err = a.listenerAddress(); err != nil {
		return nil, err
	}
	if err := a.introduce(users); err != nil {
		return nil, err
	}
	return func(on core.Address) (facts []fact) {
		for _, action := range []core.Action{
			core.ActionPublish, core.ActionSubscribe, core.ActionBrowse, core.ActionPurge, core.ActionRedrive, core.ActionManage,
		} {
			facts = append(facts, verdictOn(users, who, action, on))
		}
		return facts
	}, nil
}

func (a *asker) listenerAddress() (netip.AddrPort, error) {
	if a.listener == "" {
		return netip.AddrPort{}, nil
	}
	var e config.Endpoint
	if err := e.UnmarshalText([]byte(a.listener)); err != nil {
		return netip.AddrPort{}, usagef("--listener: %v", err)
	}
	addresses := config.ListenersAt([]config.Endpoint{e})
	if len(addresses) == 0 {
		return netip.AddrPort{}, usagef("--listener: write an IP address and a port")
	}
	return addresses[0], nil
}

// introduce makes users know the asker, if the file does not: as one with the given roles, or as the broker has stored it.
func (a *asker) introduce(users *auth.Directory) error {
	inFile, _ := users.Named(a.user)
	mayAsk := os.Getenv("BRIDGE_USER") != "" || a.broker.certFile != ""
	switch {
	case users.Open(), a.anonymous, inFile == a.user && len(a.roles) == 0:
		return nil
	case len(a.roles) > 0:
		return a.introduceOutsider(users, mayAsk)
	case !mayAsk:
		return usagef("the file has no user %q; for a stored user, set BRIDGE_USER to an admin; for an outside login, give --role", a.user)
	}
	return a.broker.use(func() error {
		record, err := a.fetchRecord()
		if err != nil {
			return err
		}
		users.Adopt(a.user, record)
		return a.adoptStoredRoles(users)
	})
}

// introduceOutsider asks the broker only about roles that the file lacks.
func (a *asker) introduceOutsider(users *auth.Directory, mayAsk bool) error {
	if i := slices.IndexFunc(a.roles, func(role string) bool { return !users.RoleInFile(role) }); i >= 0 {
		if !mayAsk {
			return usagef("--role: the file has no role %q; for a stored role, set BRIDGE_USER to an admin", a.roles[i])
		}
		if err := a.broker.use(func() error { return a.adoptStoredRoles(users) }); err != nil {
			return err
		}
	}
	record, err := users.Record(auth.User{Name: a.user, Roles: a.roles})
	if err != nil {
		return usagef("--role: %v", err)
	}
	users.Adopt(a.user, record)
	return nil
}

// adoptStoredRoles makes users know the roles in the broker's store.
func (a *asker) adoptStoredRoles(users *auth.Directory) error {
	all, err := a.broker.roles()
	if err != nil {
		return err
	}
	for _, role := range all.Roles {
		if !role.Stored {
			continue
		}
		record, err := recordOfRole(role)
		if err != nil {
			return err
		}
		users.Adopt(operator.RolePrefix+role.Name, record)
	}
	return nil
}

func recordOfRole(role api.Role) ([]byte, error) {
	keys, err := json.Marshal(keysOfRole(role))
	if err != nil {
		return nil, err
	}
	rights, _, err := config.ParseRole(role.Name, keys)
	if err != nil {
		return nil, err
	}
	return json.Marshal(rights)
}

// fetchRecord returns the broker's stored user, without its password.
func (a *asker) fetchRecord() ([]byte, error) {
	found, err := a.broker.findUsers(a.user)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(found.Users, func(u api.User) bool { return u.Name == a.user && u.Stored })
	if i < 0 {
		return nil, usagef("neither the file nor the broker's store has a user %q; for an outside login, give --role", a.user)
	}
	u := found.Users[i]
	keys, err := json.Marshal(userKeys{Roles: u.Roles, Listeners: u.Listeners, rightsKeys: rightsKeys{Admin: u.Admin, Allow: u.Allow, Deny: u.Deny}})
	if err != nil {
		return nil, err
	}
	user, _, err := config.ParseUser(a.user, keys)
	if err != nil {
		return nil, err
	}
	return json.Marshal(user)
}

func verdictOn(users *auth.Directory, who core.Identity, action core.Action, on core.Address) fact {
	verdict := users.Decide(who, action, on)
	said := fact{string(action), "allowed", cmp.Or(verdict.Source, "the broker is open")}
	switch {
	case !users.Admits(who):
		said.Value, said.Source = "denied", "it cannot connect"
	case action == core.ActionPublish && on.BrokerOnly():
		said.Value, said.Source = "denied", "only the broker publishes there"
	case !verdict.Allowed:
		said.Value, said.Source = "denied", cmp.Or(verdict.Source, "no line allows it")
	case action == core.ActionSubscribe && !users.Allows(who, core.ActionSubscribeAll, on):
		said.Value = "allowed in part"
	}
	return said
}
