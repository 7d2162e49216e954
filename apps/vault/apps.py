from django.apps import AppConfig


class VaultConfig(AppConfig):
    name = "apps.vault"

    def ready(self) -> None:
        from apps.accounts import signals
        from apps.vault import services

        signals.member_removed.connect(services.delete_vaults_of)
        signals.trust_ended.connect(services.revoke_credentials_of)
