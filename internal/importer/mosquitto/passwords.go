package mosquitto

import (
	"strings"

	"bridge/internal/auth"
)

// A password is a line of a password file.
type password struct {
	place
	user, hash string
}

// parsePasswords returns the users that can log in. Its notes quote no line, which may hold a plain password.
func parsePasswords(file, content string) (passwords []password, notes []Note) {
	var all []password
	hashes := map[string]string{} // "" for a user with several
	for at, line := range lines(file, content) {
		fields := strings.FieldsFunc(line, func(r rune) bool { return r == ':' })
		if len(fields) < 2 {
			notes = append(notes, at.note("the line is left out: it is not USER:HASH"))
			continue
		}
		p := password{at, strings.Trim(fields[0], blanks), strings.Trim(fields[1], blanks)}
		if !isMosquittoHash(p.hash) {
			notes = append(notes, at.note("user %.80q is left out: the line has no $6$ or $7$ hash, so Mosquitto 2.0 ignores it too", p.user))
			continue
		}
		all = append(all, p)
		if first, seen := hashes[p.user]; !seen {
			hashes[p.user] = p.hash
		} else if first != p.hash {
			hashes[p.user] = ""
		}
	}
	for _, p := range all {
		if hashes[p.user] == "" {
			// Which one Mosquitto takes depends on the size of its hash table.
			notes = append(notes, p.note("user %.80q is left out: the file gives it several passwords; remove all but one", p.user))
			continue
		}
		passwords = append(passwords, p)
	}
	return passwords, notes
}

func isMosquittoHash(hash string) bool {
	return (strings.HasPrefix(hash, "$6$") || strings.HasPrefix(hash, "$7$")) && sendable(hash) && auth.CheckHash(hash) == nil
}
