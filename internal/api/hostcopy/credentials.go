package hostcopy

import (
	"bytes"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/filetree"
)

// credentialNames match, in lower case, the files in which tools keep credentials. Each has one * at most.
var credentialNames = strings.Fields(`.env .env.* .env-* .env_* *.env .envrc .envrc.* .flaskenv .dev.vars .dev.vars.*
	.netrc _netrc .npmrc .yarnrc.yml .pypirc .git-credentials .pgpass .my.cnf .htpasswd .s3cfg .boto .dockercfg .vault-token .vault_pass* .sentryclirc
	id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx *.keytab *.ovpn
	*.tfvars *.tfvars.json *.tfstate *.tfstate.backup terraform.tfstate.* .terraformrc kubeconfig *.kubeconfig local.settings.json *.secret *.secrets *.token`)

// credentialWords make a file one of those too, if it holds data and not code: secrets.yaml, but not secrets.py.
// In a build's output they don't, since there password.json is a page or a translation.
var (
	credentialWords = strings.Fields("secret credential password apikey api_key api-key service-account service_account serviceaccount adminsdk")
	dataExtensions  = []string{"", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".txt", ".properties", ".xml", ".csv"}
	buildFolders    = strings.Fields("build dist out target obj .next .nuxt .svelte-kit .output")
)

// credentialFolders hold nothing else. installedFolders hold other people's published files, test keys among them.
var (
	credentialFolders = strings.Fields(".ssh .aws .azure .gnupg .kube .secrets .credentials")
	installedFolders  = strings.Fields("site-packages dist-packages node_modules vendor")
)

func isCredentialFolder(name string) bool {
	return slices.Contains(credentialFolders, name) || name == "secrets" || name == "credentials"
}

// looksLikeCredential judges a regular file by its path in the tree, and a PEM file by its start.
func looksLikeCredential(e filetree.Entry, content io.Reader) bool {
	dir, name := path.Split(strings.ToLower(e.Path))
	inFolder := func(names []string) bool {
		return slices.ContainsFunc(strings.Split(dir, "/"), func(folder string) bool { return slices.Contains(names, folder) })
	}
	if inFolder(installedFolders) {
		return false
	}
	stem := strings.TrimPrefix(name, ".")
	ext := path.Ext(stem)
	data := slices.Contains(dataExtensions, ext) && (ext != "" || e.Mode&0o100 == 0) && !inFolder(buildFolders)
	if file, ok := content.(io.ReaderAt); ok && ext == ".pem" { // certificates are public
		start := make([]byte, 64<<10)
		n, _ := file.ReadAt(start, 0) // the copy itself reports a file that can't be read
		return bytes.Contains(start[:n], []byte("PRIVATE KEY"))
	}
	if data && (isCredentialFolder(path.Base(dir)) || path.Base(dir) == ".docker" || slices.Contains([]string{"token", "auth"}, strings.TrimSuffix(stem, ext)) ||
		slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(name, word) })) {
		return true
	}
	return inFolder(credentialFolders) || slices.ContainsFunc(credentialNames, func(pattern string) bool {
		prefix, suffix, wild := strings.Cut(pattern, "*") // path.Match would double the time that a tree's walk takes
		return name == pattern || wild && strings.HasPrefix(name, prefix) && strings.HasSuffix(name, suffix)
	})
}
