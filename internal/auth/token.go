package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"bridge/core"
)

const (
	keysMaxAge     = 5 * time.Minute // then they are fetched again
	keysLastResort = time.Hour       // how long they serve while that fails
	keysMinAge     = 2 * time.Second // so that tokens with made-up key ids cause no flood of fetches
	keysTimeout    = 5 * time.Second
	clockSkew      = 30 * time.Second // for a token's start, not for its end
	longestLogin   = 100 * 365 * 24 * time.Hour
)

// TokenSettings say which JWTs are logins.
type TokenSettings struct {
	JWKS                  string // a file or a URL
	Issuer                string // checked if it is set
	Audience              string // if it is not set, a token must name none
	UserClaim, RolesClaim string
}

// IsURL tells a URL from a file's name.
func IsURL(location string) bool { return strings.Contains(location, "://") }

// looksLikeToken reports whether a password is three parts, of which the first is a JSON object in base64.
func looksLikeToken(password string) bool {
	return strings.HasPrefix(password, "ey") && strings.Count(password, ".") == 2
}

type tokenVerifier struct {
	TokenSettings
	parser *jwt.Parser
	keys   atomic.Pointer[keySet]
	fetch  sync.Mutex // held while the keys are read
}

// A keySet is the outcome of the latest try to read the keys.
type keySet struct {
	find           keyfunc.Keyfunc // from the last try that worked, or nil
	fetched, tried time.Time
	err            error
}

func newTokenVerifier(s TokenSettings) *tokenVerifier {
	options := []jwt.ParserOption{jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew), jwt.WithJSONNumber()}
	if s.Issuer != "" {
		options = append(options, jwt.WithIssuer(s.Issuer))
	}
	if s.Audience != "" {
		options = append(options, jwt.WithAudience(s.Audience))
	}
	v := &tokenVerifier{TokenSettings: s, parser: jwt.NewParser(options...)}
	v.keys.Store(new(keySet))
	return v
}

func (d *Directory) byToken(p *Policy, c core.Credentials) (core.Identity, error) {
	claims, err := p.tokens.verify(c.Password)
	if err != nil && !errors.Is(err, core.ErrDenied) {
		return core.Identity{}, d.auth.outage("auth.jwt", err)
	} else if err != nil {
		return core.Identity{}, err
	}
	end, _ := claims.GetExpirationTime() // the parser has checked it
	left := time.Until(end.Time)
	if left <= 0 {
		return core.Identity{}, fmt.Errorf("%w: the token has expired", core.ErrDenied)
	}
	name, _ := claim(claims, p.tokens.UserClaim).(string) // anything else is refused as no name
	user, err := d.unlisted(p, name, core.LoginToken, words(claim(claims, p.tokens.RolesClaim)))
	if left < longestLogin {
		user.Expires = core.Instant(end.UnixMilli())
	}
	return user, err
}

// verify fails with ErrDenied if the token is at fault, and otherwise with why the keys are missing.
func (v *tokenVerifier) verify(token string) (jwt.MapClaims, error) {
	keys := v.keys.Load()
	if time.Since(keys.fetched) > keysMaxAge {
		keys = v.refresh(keys.usable())
	}
	claims, err := v.parse(keys, token)
	// The issuer may have begun to use a new key.
	if errors.Is(err, jwt.ErrTokenUnverifiable) || errors.Is(err, jwt.ErrTokenSignatureInvalid) {
		keys = v.refresh(false)
		claims, err = v.parse(keys, token)
	}
	switch {
	case err == nil:
		return claims, nil
	case errors.Is(err, jwt.ErrTokenUnverifiable) && keys.err != nil:
		return nil, keys.err
	case errors.Is(err, jwt.ErrTokenUnverifiable):
		return nil, fmt.Errorf("%w: no key of auth.jwt.jwks fits the token", core.ErrDenied)
	default:
		return nil, fmt.Errorf("%w: %.200s", core.ErrDenied, err.Error())
	}
}

func (k *keySet) usable() bool { return k.find != nil && time.Since(k.fetched) < keysLastResort }

func (v *tokenVerifier) parse(keys *keySet, token string) (jwt.MapClaims, error) {
	if !keys.usable() {
		return nil, jwt.ErrTokenUnverifiable
	}
	claims := jwt.MapClaims{}
	_, err := v.parser.ParseWithClaims(token, claims, keys.find.Keyfunc)
	// Such a token was made for some service, and nothing says that it is this one (RFC 7519, 4.1.3).
	if _, addressed := claims["aud"]; err == nil && addressed && v.Audience == "" {
		return nil, errors.New("the token names an audience, and auth.jwt.audience is not set")
	}
	return claims, err
}

// refresh reads the keys again, unless that has just been tried. If the old ones will do, it does not wait for another's try.
func (v *tokenVerifier) refresh(oldWillDo bool) *keySet {
	if !oldWillDo {
		v.fetch.Lock()
	} else if !v.fetch.TryLock() {
		return v.keys.Load()
	}
	defer v.fetch.Unlock()
	keys := *v.keys.Load()
	if time.Since(keys.tried) < keysMinAge {
		return &keys
	}
	find, err := loadKeys(v.JWKS)
	keys.tried, keys.err = time.Now(), err
	if err == nil {
		keys.find, keys.fetched = find, keys.tried
	}
	v.keys.Store(&keys)
	return &keys
}

// CheckKeys reports why a file is no JWKS.
func CheckKeys(file string) error {
	_, err := loadKeys(file)
	return err
}

func loadKeys(location string) (keyfunc.Keyfunc, error) {
	read := os.ReadFile
	if IsURL(location) {
		read = download
	}
	text, err := read(location)
	if err != nil {
		return nil, err
	}
	find, err := keyfunc.NewJWKSetJSON(text)
	if err != nil {
		return nil, fmt.Errorf(`it is not a JWKS, which is JSON such as {"keys": [...]}: %w`, err)
	}
	if all, _ := find.Storage().KeyReadAll(context.Background()); len(all) == 0 { // they are in memory
		return nil, errors.New(`it holds no key; a JWKS is JSON such as {"keys": [...]}`)
	}
	return find, nil
}

func download(url string) ([]byte, error) {
	status, body, err := request(http.MethodGet, url, nil, keysTimeout)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("the answer has status %d", status)
	}
	return body, err
}

// claim returns the claim with a name. Failing that, dots in the name lead into objects, as in realm_access.roles.
func claim(claims map[string]any, name string) any {
	if value, ok := claims[name]; ok {
		return value
	}
	outer, inner, _ := strings.Cut(name, ".")
	if object, ok := claims[outer].(map[string]any); ok {
		return claim(object, inner)
	}
	return nil
}

// words reads a claim that is a list of texts, or one text with spaces between its words.
func words(value any) (found []string) {
	switch value := value.(type) {
	case string:
		return strings.Fields(value)
	case []any:
		for _, item := range value {
			if word, ok := item.(string); ok {
				found = append(found, word)
			}
		}
	}
	return found
}
