from skill_evals.plugins import CheckContext, CheckResult, Predicate


class WordLimitCheck(Predicate, frozen=True):
    """The reply has at most `limit` words."""

    type = "word_limit"
    limit: int

    def grade(self, context: CheckContext) -> CheckResult:
        word_count = len(context.text.split())
        return self.build_result(word_count <= self.limit, lambda: f"the reply has {word_count} words")
