package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

const passwordSource = "The password is asked for on a terminal, and else is the first line of standard input."

func usersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "users",
		Short: "List, add, change and remove users",
		Long:  "List the users of the configuration and of the store. Only stored ones can be changed from here.",
		Args:  cobra.NoArgs,
	}
	search := cmd.Flags().String("search", "", "only those with `TEXT` in their name")
	newRemote(cmd, func(r *remote, _ []string) error { return r.listUsers(*search) })
	cmd.AddCommand(addUserCommand(), userPasswordCommand(), removeUserCommand())
	return cmd
}

func (r *remote) listUsers(search string) error {
	all, err := r.findUsers(search)
	if err != nil {
		return err
	}
	return r.print(all, func(w io.Writer) { writeUsers(w, all.Users) })
}

// findUsers returns all users with some text in their name.
func (r *remote) findUsers(search string) (api.UserPage, error) {
	all, query := api.UserPage{Users: []api.User{}}, url.Values{"search": {search}}
	_, err := pages(query, 0, func() (int, string, error) {
		var page api.UserPage
		err := r.get(api.Path(query, "users"), &page)
		all.Users, all.Total = append(all.Users, page.Users...), page.Total
		return len(page.Users), page.Next, err
	})
	return all, err
}

func writeUsers(w io.Writer, users []api.User) {
	if len(users) == 0 {
		fmt.Fprintln(w, "No users.")
		return
	}
	t := newTable("NAME", "FROM", "PASSWORD", "ADMIN", "ROLES", ">ALLOW", ">DENY")
	for _, u := range users {
		roles := cmp.Or(strings.Join(u.Roles, ","), "-")
		t.add(u.Name, definedIn(u.Stored), u.PasswordKind, adminMark(u.Admin), roles, fmt.Sprint(len(u.Allow)), fmt.Sprint(len(u.Deny)))
	}
	t.write(w)
}

// userKeys are those that the command line sets or reads.
type userKeys struct {
	PasswordHash string   `json:"password_hash,omitempty"`
	Roles        []string `json:"roles,omitempty"`
	Listeners    []string `json:"listeners,omitzero"`
	rightsKeys
}

func addUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Store a new user",
		Long:    "Store a new user, who can log in at once.\n" + passwordSource,
		Example: "  users add dev7 --role device --allow 'publish,subscribe=topic:lab/#'",
		Args:    oneName,
	}
	var keys userKeys
	flags := cmd.Flags()
	flags.StringSliceVar(&keys.Roles, "role", nil, "give it the role with this `NAME`; may be repeated")
	applyRights := rightsFlags(cmd)
	flags.StringVar(&keys.PasswordHash, "password-hash", "", "take this `HASH` in place of a password")
	noPassword := flags.Bool("no-password", false, "give it none, as for a user with a certificate")
	replace := flags.Bool("replace", false, "replace a stored user of that name; with --no-password it keeps its password")
	cmd.MarkFlagsMutuallyExclusive("password-hash", "no-password")
	newRemote(cmd, func(r *remote, args []string) (err error) {
		if err := applyRights(&keys.rightsKeys); err != nil {
			return err
		}
		if keys.PasswordHash == "" && !*noPassword {
			if keys.PasswordHash, err = hashNewPassword(cmd); err != nil {
				return err
			}
		}
		return r.changeUser(api.Path(url.Values{"new": {fmt.Sprint(!*replace)}}, "users", args[0]), keys, "Stored user %s.")
	})
	return cmd
}

// oneName does not repeat a second argument, which may be a password.
func oneName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usagef("give the user's name, and nothing else; a password is typed or piped in")
	}
	return nil
}

func (r *remote) changeUser(path string, keys userKeys, done string) error {
	var change api.UserChange
	if err := r.call(http.MethodPut, path, keys, &change); err != nil {
		return err
	}
	r.printWarnings(change.Warnings)
	return r.say(change, done, change.Name)
}

func userPasswordCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "passwd NAME",
		Short: "Change a stored user's password",
		Long:  "Change a stored user's password, and disconnect its clients.\n" + passwordSource,
		Args:  oneName,
	}
	newRemote(cmd, func(r *remote, args []string) error {
		hash, err := hashNewPassword(cmd)
		if err != nil {
			return err
		}
		return r.changeUser(api.Path(nil, "users", args[0], "password"), userKeys{PasswordHash: hash}, "Changed the password of %s.")
	})
	return cmd
}

func removeUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a stored user",
		Long:  "Remove a stored user, and disconnect its clients. Its stored sessions stay.",
		Args:  cobra.ExactArgs(1),
	}
	newRemote(cmd, func(r *remote, args []string) error {
		if err := r.call(http.MethodDelete, api.Path(nil, "users", args[0]), nil, nil); err != nil {
			return err
		}
		return r.say(map[string]string{"removed": args[0]}, "Removed user %s.", args[0])
	})
	return cmd
}
