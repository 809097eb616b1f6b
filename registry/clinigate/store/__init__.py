"""The site's database: versions, validations, keys, the prediction log and the audit trail."""
