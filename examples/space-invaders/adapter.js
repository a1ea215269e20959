// The adapter for CodingWith-Adam/space-invaders, whose ES modules export no state and no restart function.
const ENEMY_COUNT = 60;

dinoherd.adapt({
  actions: { fire: "Space", leftFire: ["ArrowLeft", "Space"], rightFire: ["ArrowRight", "Space"], wait: null },
  redraws: true,
  async attach(page) {
    // Importing a module inside the page gives the class that the game uses. It calls `fireBullet` in every frame.
    const { prototype } = (await page.eval('import("./EnemyController.js")')).default;
    const { fireBullet } = prototype;
    let enemyCount = ENEMY_COUNT;
    prototype.fireBullet = function () {
      enemyCount = this.enemyRows.flat().length;
      if (enemyCount > 0) fireBullet.call(this); // it would throw without an enemy
    };
    const canvas = page.document.querySelector("canvas");
    return {
      canvas,
      score: () => ENEMY_COUNT - enemyCount,
      over: () => canvas.getContext("2d").font.startsWith("70px"), // the font of "Game Over" and "You Win"
      restart: "reload",
    };
  },
});
