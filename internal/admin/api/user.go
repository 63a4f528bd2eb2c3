package api

// A User is an account as the API shows it, which is without its password.
type User struct {
	Name           string   `json:"name"`
	Stored         bool     `json:"stored"`
	PasswordKind   string   `json:"password_kind"`
	Admin          bool     `json:"admin"`
	Roles          []string `json:"roles"`
	JIDs           []string `json:"jids,omitempty"`
	Listeners      []string `json:"listeners,omitzero"`
	Allow          []Grant  `json:"allow,omitempty"`
	Deny           []Grant  `json:"deny,omitempty"`
	MaxConnections string   `json:"max_connections,omitempty"`
	MaxRate        string   `json:"max_rate,omitempty"`
}

// A Grant is an entry of a user's allow or deny.
type Grant struct {
	Actions      []string `json:"actions"`
	Topic        []string `json:"topic,omitempty"`
	Queue        []string `json:"queue,omitempty"`
	Listeners    []string `json:"listeners,omitzero"`
	Placeholders string   `json:"placeholders,omitempty"`
	Override     bool     `json:"override,omitempty"`
}

// A UserPage is a part of the list of users.
type UserPage struct {
	Users []User `json:"users"`
	Total int    `json:"total"`
	Next  string `json:"next"`
}

// A UserChange is a user as it was stored, with what is doubtful about it.
type UserChange struct {
	User
	Warnings []string `json:"warnings,omitempty"`
}

// A Role is a set of rights with a name.
type Role struct {
	Name           string  `json:"name"`
	Stored         bool    `json:"stored"`
	Users          int     `json:"users"`
	Admin          bool    `json:"admin"`
	Allow          []Grant `json:"allow,omitempty"`
	Deny           []Grant `json:"deny,omitempty"`
	MaxConnections string  `json:"max_connections,omitempty"`
	MaxRate        string  `json:"max_rate,omitempty"`
}

// A RoleChange is a role as it was stored, with what is doubtful about it.
type RoleChange struct {
	Role
	Warnings []string `json:"warnings,omitempty"`
}

// A RoleRemoval says how many users lose a role.
type RoleRemoval struct {
	Users int64 `json:"users"`
}

// Roles are those of the configuration and of the store, in order of name.
type Roles struct {
	Roles []Role `json:"roles"`
}
